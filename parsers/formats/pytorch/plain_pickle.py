"""Load a pickle of plain data. It can import nothing and call nothing."""

import io
import pickle
import re
from typing import NoReturn

_SHORT_STRINGS = b"|".join(rb"\x%02x\x00\x00\x00.{%d}" % (length, length) for length in range(32))
_TINY_STRINGS = b"|".join(rb"\x%02x.{%d}" % (length, length) for length in range(32))
_WITHOUT_ARGUMENT = rb"[(\]})Naesu\x88\x89\x94]"
# The opcodes for containers, numbers, short strings and the memo. The memo's index is bounded, since the unpickler
# allocates a table of that size.
_PLAIN_OPCODE = rb"[hqK\x80].|%b|[rj]..[\x00-\x7f]\x00|M..|J.{4}|G.{8}|X(?:%b)|[\x8a\x8c](?:%b)" % (
    _WITHOUT_ARGUMENT,
    _SHORT_STRINGS,
    _TINY_STRINGS,
)
# Most are a key from the memo and its value. Matching those as one saves nearly half of the time.
_KEY_AND_VALUE = rb"h.(?:h.|K.|M..|\x8a\x08........|J....|%b++)" % _WITHOUT_ARGUMENT
_PLAIN_OPCODES = rb"(?s)(?:(?:%b)++|%b)*+" % (_KEY_AND_VALUE, _PLAIN_OPCODE)
_OPENING = re.compile(rb"\x80[\x02-\x05]")
_TUPLES, _COUNTED_BY_A_BYTE, _FRAME = b"t\x85\x86\x87", b"\x8a\x8c", 0x95
_MOST_TUPLES = 2_000_000
_ASKS_FOR_CODE = b"ci\x93\x82\x83\x84RboPQ\x81\x92"


class _NoGlobals(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError(f"it asks for {module}.{name}")

    persistent_load = list


def is_pickle(head: bytes) -> bool:
    return bool(_OPENING.match(head))


def loads(data: bytes) -> object:
    """Tuples come back as lists. Raises ValueError, with the reason."""
    try:
        # Without a buffer to peek into, the unpickler calls `read` for each opcode.
        return _NoGlobals(io.BufferedReader(io.BytesIO(_checked(data)), 1 << 17)).load()
    except (pickle.UnpicklingError, EOFError, TypeError, AttributeError, IndexError, OverflowError) as error:
        raise ValueError(f"the pickle is damaged ({error})") from error


def _checked(data: bytes) -> bytearray:
    """With each tuple passed to `persistent_load`: as a key, a deep one would overflow the stack when hashed."""
    safe, copied, at, tuples = bytearray(), 0, 0, 0
    opcodes = re.compile(_PLAIN_OPCODES)  # not on import, since most inputs have no pickle
    while (plain := opcodes.match(data, at)) and (at := plain.end()) < len(data):
        if (opcode := data[at]) in _TUPLES and (tuples := tuples + 1) <= _MOST_TUPLES:
            safe += data[copied : at + 1] + pickle.BINPERSID
            copied = at = at + 1
        elif opcode == ord("X"):
            at += 5 + int.from_bytes(data[at + 1 : at + 5], "little")
        elif opcode in _COUNTED_BY_A_BYTE and (end := at + 2 + sum(data[at + 1 : at + 2])) <= len(data):
            at = end
        elif opcode == _FRAME:  # optional, and its length would be wrong now
            safe += data[copied:at]
            copied = at = at + 9
        elif opcode == ord("."):
            return safe + data[copied : at + 1]
        elif opcode in _ASKS_FOR_CODE:
            raise ValueError(
                f"refused: the pickle asks for a global or a call at byte {at}, and a dump holds only data"
            )
        else:
            break
    raise ValueError(f"the pickle is cut off or damaged at byte {min(at, len(data))}")
