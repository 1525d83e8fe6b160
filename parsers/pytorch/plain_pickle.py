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
    rb"(?:[hqK\x80].|[(\]})Naestu\x85-\x89\x94]|[rj]..[\x00-\x7f]\x00|M..|J.{4}|[G\x95].{8}|X(?:%b)|[\x8a\x8c](?:%b))*+"
    % (_SHORT_STRINGS, _TINY_STRINGS)
)
_ASKS_FOR_CODE = b"ci\x93\x82\x83\x84RboPQ\x81\x92"


class _NoGlobals(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError(f"it asks for {module}.{name}")


def loads(data: bytes) -> object:
    """Raises ValueError, with the reason."""
    _check_opcodes(data)
    try:
        return _NoGlobals(io.BytesIO(data)).load()
    except (pickle.UnpicklingError, EOFError, TypeError, AttributeError, IndexError, OverflowError) as error:
        raise ValueError(f"the pickle is damaged ({error})") from error


def _check_opcodes(data: bytes) -> None:
    at, opcodes = 0, re.compile(_PLAIN_OPCODES)  # not on import: compiling takes 50 ms
    while (plain := opcodes.match(data, at)) and (at := plain.end()) < len(data):
        if data[at] == ord("."):
            return
        if data[at] in _ASKS_FOR_CODE:
            raise ValueError(
                f"refused: the pickle asks for a global or a call at byte {at}, and a dump holds only data"
            )
        if data[at] != ord("X"):
            break
        at += 5 + int.from_bytes(data[at + 1 : at + 5], "little")
    raise ValueError(f"the pickle is cut off or damaged at byte {min(at, len(data))}")
