"""A file in the store for each upload that is not analysed yet, so that the next server can report an interruption."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import msgspec

_PREFIX = ".stallscope-unfinished-"


class Upload(msgspec.Struct, frozen=True):
    task: str
    name: str
    batch_size: int  # 0 unless it is known to hold several jobs
    scratch: str  # its server's working folder, which is in the store as long as that server runs


def save(store: Path, upload: Upload) -> None:
    with suppress(OSError):  # the analysis reports a store that cannot be written
        (store / f"{_PREFIX}{upload.task}").write_bytes(msgspec.json.encode(upload))


def remove(store: Path, task: str) -> None:
    with suppress(OSError):
        (store / f"{_PREFIX}{task}").unlink()


def interrupted(store: Path) -> Iterator[Upload]:
    """The uploads whose server is gone."""
    for path in sorted(store.glob(f"{_PREFIX}*")):
        with suppress(OSError, msgspec.DecodeError):
            upload = msgspec.json.decode(path.read_bytes(), type=Upload)
            if not (store / upload.scratch).exists():
                yield upload
