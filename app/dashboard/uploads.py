"""Uploads, which stream to disk. The browser announces its files, then sends them end to end, in chunks."""

import secrets
import shutil
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

from rich.filesize import decimal

from stallscope.analyzer import InputError
from stallscope.app.dashboard.library import NotFound
from stallscope.app.dashboard.tasks import Task, Tasks
from stallscope.app.dashboard.worker import Order
from stallscope.app.inert import inert
from stallscope.parsers.errors import describe_error
from stallscope.parsers.intake.locations import Location

CHUNK_BYTES = 8 << 20
IDLE_SECONDS = 300
_BLOCK_BYTES = 1 << 20
_LONGEST_FILE_NAME = 400


@dataclass
class _Upload:
    order: Order
    folder: Path
    sizes: Sequence[int]
    received: int = 0
    file: int = 0  # the one that is being written
    in_file: int = 0
    heard_at: float = field(default_factory=time.monotonic)
    lock: threading.Lock = field(default_factory=threading.Lock)

    def write(self, stream: IO[bytes]) -> None:
        while self.file < len(self.sizes):
            with (self.folder / str(self.file)).open("ab") as out:
                while lacking := self.sizes[self.file] - self.in_file:
                    if not (block := stream.read(min(lacking, _BLOCK_BYTES))):
                        return
                    out.write(block)
                    self.in_file, self.received = self.in_file + len(block), self.received + len(block)
            self.file, self.in_file = self.file + 1, 0
        if stream.read(1):
            raise InputError("more bytes arrived than were announced; a file may have changed meanwhile")


class Uploads:
    def __init__(self, tasks: Tasks) -> None:
        self._tasks = tasks
        self._open: dict[str, _Upload] = {}

    def begin(self, name: str, files: Sequence[tuple[str, int]], run: Path | None) -> str:
        """A file's name is only ever a label: on disk it has a number."""
        sizes = [size for _, size in files]
        if not any(sizes):
            raise InputError("the files are empty" if files else "there are no files in it")
        self._tasks.forget_ended()
        folder = self._tasks.new_folder()
        if sum(sizes) > (free := shutil.disk_usage(folder).free):
            folder.rmdir()
            raise InputError(f"it takes {decimal(sum(sizes))}, and the store's disk has {decimal(free)} free")
        locations = tuple(
            Location(inert(label)[-_LONGEST_FILE_NAME:] or "unnamed", folder / str(number))
            for number, (label, _) in enumerate(files)
        )
        self._tasks.expect(sum(sizes))
        upload_id = secrets.token_hex(8)
        self._open[upload_id] = _Upload(Order(inert(name).strip() or locations[0].name, run, locations), folder, sizes)
        return upload_id

    def receive(self, upload_id: str, offset: int, stream: IO[bytes]) -> None:
        with self._working_on(upload_id) as upload:
            if offset > upload.received:
                raise InputError(f"bytes {upload.received:,} to {offset:,} never arrived")
            if repeated := upload.received - offset:  # a chunk is sent again when its answer was lost
                stream.read(repeated)
            upload.write(stream)

    def finish(self, upload_id: str) -> Task:
        with self._working_on(upload_id) as upload:
            if upload.received < sum(upload.sizes):
                raise InputError(f"only {_progress(upload)} arrived")
            del self._open[upload_id]
            return self._tasks.start(upload.order, upload.folder)

    def abandon(self, upload_id: str, why: str | None) -> None:
        """With a reason, it is listed as failed."""
        if upload := self._open.pop(upload_id, None):
            with upload.lock:
                shutil.rmtree(upload.folder, ignore_errors=True)
            if why:
                self._tasks.record_failure(upload.order.name, f"the upload stopped after {_progress(upload)}: {why}")

    def abandon_idle(self, seconds: float = IDLE_SECONDS) -> None:
        for upload_id, upload in list(self._open.items()):
            if time.monotonic() - upload.heard_at >= seconds:
                self.abandon(upload_id, "the browser sent nothing more")

    @contextmanager
    def _working_on(self, upload_id: str) -> Iterator[_Upload]:
        """Any failure ends the upload."""
        if (upload := self._open.get(upload_id)) is None:
            raise NotFound("the server has given this upload up, or was restarted")
        upload.heard_at = time.monotonic()
        try:
            with upload.lock:
                yield upload
        except (OSError, InputError) as error:
            self.abandon(upload_id, None)
            if isinstance(error, InputError):
                raise
            raise InputError(f"cannot write to the store: {describe_error(error)}") from error


def _progress(upload: _Upload) -> str:
    return f"{decimal(upload.received)} of {decimal(sum(upload.sizes))}"
