"""What an Xid number says about the hardware. The meanings follow NVIDIA's catalogue; the weights are a judgement."""

import re
from typing import Literal

Weight = Literal["hardware", "handled", "application", "consequence"]

_XIDS: dict[int, tuple[Weight, str]] = {
    8: ("application", "the GPU stopped processing"),
    13: ("application", "a graphics engine exception"),
    31: ("application", "a GPU page fault"),
    32: ("application", "a corrupt command stream"),
    43: ("application", "a channel stopped after a fault"),
    45: ("consequence", "a channel was cleaned up"),
    48: ("hardware", "a double-bit ECC error"),
    61: ("hardware", "a microcontroller breakpoint"),
    62: ("hardware", "a microcontroller halt"),
    63: ("handled", "a memory row was marked for remapping"),
    64: ("hardware", "remapping a memory row failed"),
    69: ("application", "a graphics engine class error"),
    74: ("hardware", "an NVLink error, here or at the far end"),
    79: ("hardware", "it fell off the bus"),
    92: ("handled", "many corrected memory errors"),
    94: ("hardware", "a contained memory error"),
    95: ("hardware", "an uncontained memory error"),
    109: ("hardware", "a context switch timeout"),
    119: ("hardware", "its GSP firmware stopped answering"),
    120: ("hardware", "a GSP firmware error"),
    140: ("hardware", "an unrecovered memory error"),
    143: ("hardware", "an initialisation error"),
    **dict.fromkeys(range(144, 151), ("hardware", "an NVLink error")),
    154: ("hardware", "the driver asks for a reset"),
    171: ("hardware", "an uncorrectable DRAM error"),
    172: ("hardware", "an uncorrectable SRAM error"),
}


def judge(number: int, text: str) -> tuple[int, Weight, str]:
    """The Xid behind the line, which can be an earlier one that it names, with its weight and meaning."""
    if earlier := re.search(r"caused by previous Xid ([0-9]{1,4})", text):
        number = int(earlier[1])
    weight, meaning = _XIDS.get(number, ("handled", "not a number that stallscope knows"))
    if re.search(r"(?i)non-?fatal|to 0x0 \(None\)", text):
        weight = "handled"
    return number, weight, meaning
