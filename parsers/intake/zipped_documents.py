"""Files that are zips inside, and no archives. Both functions give the reason to skip one."""

import re
from collections.abc import Collection

OFFICE = "skipped as an office document; if it holds a log or a table, save that as plain text or CSV"
_CHECKPOINT = "a PyTorch checkpoint, not a log"
_HEADER_BYTES = 30
_PADDED_PICKLE = re.compile(rb"[^/]+/data\.pklFB")  # PyTorch aligns its members with an extra field `FB`
_CHECKPOINT_MEMBER = re.compile(r"[^/]+/(?:|[^/]+\.pkl|version|byteorder|\.\w+|(?:\.?data|code|extra)/.*)")
_OFFICE_MEMBERS = ("[Content_Types].xml", "META-INF/manifest.xml", "Index/Document.iwa")


def by_start(start: bytes) -> str | None:
    """This spares copying a checkpoint out of a stream to get at its index."""
    return _CHECKPOINT if _PADDED_PICKLE.match(start, _HEADER_BYTES) else None


def by_members(names: Collection[str]) -> str | None:
    if any(name in names for name in _OFFICE_MEMBERS):
        return OFFICE
    has_pickle = any(name.endswith("/data.pkl") for name in names)
    is_versioned = any(name.endswith("/version") for name in names)
    return _CHECKPOINT if has_pickle and is_versioned and all(map(_CHECKPOINT_MEMBER.fullmatch, names)) else None
