"""Folders for work in progress. Each is locked while it is used, so that those of a killed process can be told."""

import secrets
import shutil
import time
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

PREFIX = ".stallscope-work-"
_SECONDS_TO_LOCK = 60


@contextmanager
def scratch_in(parent: Path) -> Iterator[Path]:
    """Also removes what others left there."""
    from filelock import FileLock  # slow to import

    for left in parent.glob(f"{PREFIX}*"):
        with suppress(OSError):  # Timeout is one
            if not left.is_symlink() and _was_locked(left):
                with FileLock(left / "lock", timeout=0):
                    shutil.rmtree(left, ignore_errors=True)
    folder = parent / f"{PREFIX}{secrets.token_hex(6)}"
    folder.mkdir(mode=0o700, parents=True)
    with ExitStack() as held:
        held.callback(shutil.rmtree, folder, ignore_errors=True)
        # Some NFS and Lustre mounts have no locks. Nobody can clear the folder there either.
        with suppress(OSError), warnings.catch_warnings(action="ignore"):
            held.enter_context(FileLock(folder / "lock"))
            (folder / "locked").touch()
        yield folder


def _was_locked(folder: Path) -> bool:
    """Otherwise its owner has only just made it."""
    return (folder / "locked").exists() or time.time() - folder.stat().st_mtime > _SECONDS_TO_LOCK
