"""What an Xid number says, and what to do about it. The remedies follow the immediate actions in NVIDIA's catalogue."""

import re
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

Weight = Literal[
    "hardware",  # the GPU needs a reset, or its host a reboot
    "contained",  # it ended the process, and the GPU can go on
    "driver",  # the software does not fit
    "application",  # usually the job's own bug
    "handled",
    "consequence",
]

_ADVICE: dict[Weight, str] = {
    "hardware": "Run `nvidia-bug-report.sh` and keep its output. Then reset that GPU (`nvidia-smi -r -i GPU`).",
    "contained": "Restart the job from a checkpoint. The GPU needs no reset now. Test it if the Xid happens again.",
    "driver": "Install guest and host drivers with matching versions.",
    "application": (
        "Rerun with CUDA_LAUNCH_BLOCKING=1: this Xid is usually caused by a bug in the job. Suspect the GPU only if "
        "other jobs get the same Xid on it."
    ),
    "handled": "Look for another Xid just before or after this one. This Xid alone needs no action.",
    "consequence": "",
}
_MEMORY = (
    "Reset that GPU so that the bad memory is retired. Replace it if `nvidia-smi -q -d ROW_REMAPPER` shows a failure."
)
_LINK = (
    "Reset the host's GPUs and restart nvidia-fabricmanager. If the Xid returns, find the bad link with "
    "`nvidia-smi nvlink -e`."
)
_FIRMWARE = "Reset that GPU, or power-cycle the host. If the Xid returns, update the driver, which has this firmware."
_MEMORY_SYSTEM = "Reset that GPU. If the Xid returns, read `nvidia-smi -q -d ECC,ROW_REMAPPER`, and test the GPU."
_REBOOT = "Reboot the host. If it happens again, ask the administrator to check the GPU's power, cooling and slot."


class Xid(Struct, frozen=True):
    weight: Weight
    meaning: str
    remedy: str | None = None

    @property
    def advice(self) -> str:
        return self.remedy or _ADVICE[self.weight]


_TABLE: dict[tuple[int, ...], Xid] = {
    (8,): Xid("application", "the GPU stopped processing"),
    (11, 25, 32): Xid("application", "a corrupt command stream"),
    (13,): Xid("application", "a graphics engine exception"),
    (31,): Xid("application", "a GPU page fault"),
    (37, 38): Xid("handled", "a driver firmware error"),
    (39, 40, 41, 70, 71, 72, 75, 76, 77, 85, *range(126, 136)): Xid("contained", "a copy engine error"),
    (43,): Xid("application", "a channel stopped after a fault"),
    (44,): Xid("handled", "a fault during a context switch"),
    (45,): Xid("consequence", "a channel was cleaned up"),
    (46, 158): Xid("hardware", "the GPU timed out and stopped"),
    (48,): Xid("hardware", "a double-bit ECC error", _MEMORY),
    (54,): Xid("hardware", "the GPU's auxiliary power is not connected", "Check the GPU's power cables."),
    (60, 68, 82, 83, 84, 86, 88, 89, *range(96, 106), 139, 142): Xid("contained", "a video or image engine error"),
    (61,): Xid("hardware", "a microcontroller breakpoint", _FIRMWARE),
    (62, 169): Xid("hardware", "a microcontroller halt", _FIRMWARE),
    (63,): Xid("handled", "a memory row was marked for remapping", "Reset the GPU when it is next idle."),
    (64,): Xid("hardware", "remapping a memory row failed", _MEMORY),
    (66, 67): Xid("handled", "an illegal access by the driver"),
    (69,): Xid("application", "a graphics engine class error"),
    (74,): Xid("hardware", "an NVLink error, on this GPU or at the other end of the link", _LINK),
    (78,): Xid("driver", "a virtual GPU could not start"),
    (79,): Xid("hardware", "the GPU fell off the bus", _REBOOT),
    (80,): Xid("contained", "corrupt data reached the GPU"),
    (92,): Xid("handled", "many corrected memory errors"),
    (93,): Xid("handled", "the GPU's infoROM is written too often"),
    (94,): Xid("contained", "a contained memory error"),
    (95,): Xid("hardware", "an uncontained memory error", _MEMORY),
    (106, 107): Xid("handled", "a test message"),
    (109,): Xid("hardware", "a context switch timeout"),
    (110,): Xid("hardware", "a security fault", "Undo any recent change to the host's hardware, and power-cycle it."),
    (119,): Xid("hardware", "the GPU's GSP firmware stopped answering", _FIRMWARE),
    (120,): Xid("hardware", "a GSP firmware error", _FIRMWARE),
    (121,): Xid("handled", "corrected errors on the GPU's link to the CPU"),
    (136,): Xid("hardware", "a link failed to start (link training failed)", _LINK),
    (137,): Xid("application", "a forbidden access to another GPU's memory over NVLink"),
    (140,): Xid("hardware", "an unrecovered memory error", _MEMORY),
    (141,): Xid("handled", "an error on CUDA's fast path"),
    (143,): Xid("hardware", "an initialisation error"),
    (*range(144, 151), 155): Xid("hardware", "an NVLink error", _LINK),
    (151,): Xid("hardware", "rotating the GPU's encryption keys failed", "Restart the virtual machine."),
    (152, 153): Xid("handled", "an error in the GPU's deep learning accelerator"),
    (154,): Xid("hardware", "the driver asks for a reset"),
    (156,): Xid("hardware", "a part of the GPU was retired"),
    (157, 161): Xid("handled", "a part of the GPU could not be retired"),
    (159,): Xid("hardware", "an error on the GPU's link to the CPU"),
    (160,): Xid("handled", "a memory channel was marked for retirement"),
    (162, 163, 164, 165): Xid("handled", "a notice about power smoothing"),
    (166, 170): Xid("hardware", "a fault in confidential computing mode"),
    (167,): Xid("hardware", "a fatal PCIe timeout", _REBOOT),
    (168,): Xid("hardware", "errors in the GPU's protected memory"),
    (171,): Xid("hardware", "an uncorrectable DRAM error", _MEMORY),
    (172,): Xid("hardware", "an uncorrectable SRAM error"),
    (173,): Xid(
        "hardware", "the GPU's link to the CPU failed", "Reboot the host. If the Xid returns, have the board repaired."
    ),
    (175,): Xid("hardware", "the GPU's GSP firmware timed out after a memory system fault", _MEMORY_SYSTEM),
}
_XIDS = {number: xid for numbers, xid in _TABLE.items() for number in numbers}
_UNKNOWN = Xid("handled", "stallscope does not know this number", "Look the number up in NVIDIA's Xid catalogue.")


def judge(number: int, text: str) -> tuple[int, Xid]:
    """The Xid behind the line, which can be an earlier one that it names. What the line itself asks for comes first."""
    if earlier := re.search(r"caused by previous Xid ([0-9]{1,4})", text):
        number = int(earlier[1])
    xid = _XIDS.get(number, _UNKNOWN)
    if re.search(r"(?i)non-?fatal|to 0x0 \(None\)", text):
        return number, Xid("handled", xid.meaning)
    if "Reboot Required)" in text.rpartition(" to ")[2]:
        return number, Xid("hardware", "the driver asks for a reboot", "Reboot the host.")
    if xid.weight == "contained" and re.search(r"(?<!-)RST: Yes", text):
        return number, replace(xid, weight="hardware")
    return number, xid
