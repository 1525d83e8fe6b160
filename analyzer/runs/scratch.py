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
        if held.enter_context(locked_if_possible(folder)):  # without locks, nobody can clear the folder either
            (folder / "locked").touch()
        yield folder


@contextmanager
def locked_if_possible(folder: Path) -> Iterator[bool]:
    """Waits for the folder's lock, and says whether it is held: some NFS and Lustre mounts have no locks."""
    from filelock import FileLock

    lock = FileLock(folder / "lock")
    with ExitStack() as held:
        with suppress(OSError), warnings.catch_warnings(action="ignore"):
            held.enter_context(lock)
        yield lock.is_locked


def _was_locked(folder: Path) -> bool:
    """Otherwise its owner has only just made it."""
    return (folder / "locked").exists() or time.time() - folder.stat().st_mtime > _SECONDS_TO_LOCK
