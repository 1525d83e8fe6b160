"""A server's folder for work in progress. It lies in the store, so that finished work gets there by a rename."""

import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

_PREFIX = ".stallscope-work-"


@contextmanager
def scratch_in(store: Path) -> Iterator[Path]:
    """Also removes what a server that was killed left behind: its lock is free."""
    for left in store.glob(f"{_PREFIX}*"):
        with suppress(OSError), FileLock(left / "lock", timeout=0):  # Timeout is an OSError
            shutil.rmtree(left, ignore_errors=True)
    folder = store / f"{_PREFIX}{secrets.token_hex(6)}"
    folder.mkdir(mode=0o700)
    try:
        with FileLock(folder / "lock"):
            yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)
