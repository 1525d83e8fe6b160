"""What queries have read from the lines of a stored run's large logs, so that only the first has to wait for it."""

import secrets
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from stallscope.analyzer.fleet import cache
from stallscope.analyzer.runs.store import MANIFEST
from stallscope.analyzer.runs.unparsed import Saved
from stallscope.parsers.intake import permissions


def of(run: Path) -> Saved:
    """In a store that cannot be written, everything is read again each time."""
    key, folder = cache.key_of(run), cache.folder_of(run)

    def saved(name: str, make: Callable[[], bytes]) -> bytes:
        with suppress(OSError):
            heading, _, data = (folder / name).read_bytes().partition(b"\n")
            if heading == _heading(key, data):
                return data
        data, unfinished = make(), folder / f".{secrets.token_hex(4)}"
        with suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            unfinished.touch()
            try:
                permissions.restrict(unfinished, [run / MANIFEST])
                unfinished.write_bytes(b"%s\n%s" % (_heading(key, data), data))
                unfinished.replace(folder / name)
            finally:
                unfinished.unlink(missing_ok=True)
        return data

    return saved


def _heading(key: str, data: bytes) -> bytes:
    """It also tells a file that is damaged."""
    return f"{key} {zlib.crc32(data):08x}".encode()
