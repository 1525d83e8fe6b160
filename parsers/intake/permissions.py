"""Who may read an input. What is made from it is open to nobody else."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from stat import S_IMODE

_GROUP, _OTHERS = 0o070, 0o007


def restrict(made: Path, sources: Iterable[Path | None], destination: Path | None = None) -> None:
    """Close a file, or a folder with all in it, to the group and to others unless they can read every source.

    A source of None is one whose readers are not known. `destination` is where `made` will be moved to.
    """
    closed = _closed_to(sources, (destination or made).resolve(), made.stat().st_gid)
    for path in (made, *made.rglob("*")) if closed else ():
        with suppress(OSError):  # some file systems have no modes
            path.chmod(S_IMODE(path.stat().st_mode) & ~closed)


def _closed_to(sources: Iterable[Path | None], destination: Path, group: int) -> int:
    """The permission bits to take away. A folder that guards both a source and the destination does not count."""
    closed, seen = 0, {*map(str, destination.parents)}
    for source in sources:
        if source is None:
            return _GROUP | _OTHERS
        path, needed = os.path.realpath(source), os.R_OK
        while path not in seen:
            seen.add(path)
            try:
                status = os.stat(path)  # noqa: PTH116  (there can be 100,000)
            except OSError:
                return _GROUP | _OTHERS
            for_group, for_others = status.st_mode >> 3 & needed, status.st_mode & needed
            if not (for_group and for_others):
                closed |= _OTHERS if for_group and status.st_gid == group else _GROUP | _OTHERS
            path, needed = os.path.dirname(path), os.X_OK  # noqa: PTH120
    return closed
