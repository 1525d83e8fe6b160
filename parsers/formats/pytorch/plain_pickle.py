"""Load a pickle of plain data. It can import nothing and call nothing."""

import io
import pickle
import re
from typing import NoReturn

_SHORT_STRINGS = b"|".join(rb"\x%02x\x00\x00\x00.{%d}" % (length, length) for length in range(256))
_TINY_STRINGS = b"|".join(rb"\x%02x.{%d}" % (length, length) for length in range(256))
# The opcodes for containers, numbers, short strings and the memo. The memo's index is bounded, since the unpickler
# allocates a table of that size.
_PLAIN_OPCODES = (
    rb"(?s)"
    rb"(?:[hqK\x80].|[(\]})Naesu\x88\x89\x94]|[rj]..[\x00-\x7f]\x00|M..|J.{4}|G.{8}|X(?:%b)|[\x8a\x8c](?:%b))*+"
    % (_SHORT_STRINGS, _TINY_STRINGS)
)
_TUPLES, _FRAME = b"t\x85\x86\x87", 0x95
_MOST_TUPLES = 2_000_000
_ASKS_FOR_CODE = b"ci\x93\x82\x83\x84RboPQ\x81\x92"


class _NoGlobals(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError(f"it asks for {module}.{name}")

    def persistent_load(self, pid: tuple[object, ...]) -> list[object]:
        return list(pid)


def loads(data: bytes) -> object:
    """Tuples come back as lists. Raises ValueError, with the reason."""
    try:
        # Without a buffer to peek into, the unpickler calls `read` for each opcode.
        return _NoGlobals(io.BufferedReader(io.BytesIO(_checked(data)), 1 << 17)).load()
    except (pickle.UnpicklingError, EOFError, TypeError, AttributeError, IndexError, OverflowError) as error:
        raise ValueError(f"the pickle is damaged ({error})") from error


def _checked(data: bytes) -> bytearray:
    """With each tuple passed to `persistent_load`: as a key, a deep one would overflow the stack when hashed."""
    safe, at, opcodes = bytearray(), 0, re.compile(_PLAIN_OPCODES)  # not on import: compiling takes 50 ms
    tuples = 0
    while (plain := opcodes.match(data, at)) and (at := plain.end()) < len(data):
        safe += plain[0]
        if data[at] == ord("."):
            return safe + b"."
        if data[at] in _ASKS_FOR_CODE:
            raise ValueError(
                f"refused: the pickle asks for a global or a call at byte {at}, and a dump holds only data"
            )
        if data[at] == _FRAME:  # optional, and its length would be wrong now
            at += 9
        elif data[at] in _TUPLES and (tuples := tuples + 1) <= _MOST_TUPLES:
            safe += bytes([data[at]]) + pickle.BINPERSID
            at += 1
        elif data[at] == ord("X"):
            end = at + 5 + int.from_bytes(data[at + 1 : at + 5], "little")
            safe += data[at:end]
            at = end
        else:
            break
    raise ValueError(f"the pickle is cut off or damaged at byte {min(at, len(data))}")
