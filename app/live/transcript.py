"""A bounded copy of the output: its start and its end. A slow or full disk never holds the job up."""

import threading
from contextlib import suppress
from pathlib import Path

from stallscope.app import collector
from stallscope.app.live.messages import surviving

PART_BYTES = 32 << 20
_MOST_WAITING_BYTES = 8 << 20
_WORTH_WRITING_BYTES = 1 << 18
_GAP = b"\n[some output is left out here]\n"


class Transcript:
    """`output.log.2` keeps the first part, and `output.log.1` the last but one."""

    def __init__(self, folder: Path) -> None:
        self._path, self._written, self._parts = folder / "output.log", 0, 0
        self._waiting = bytearray()
        self._adding, self._writing, self._is_due = threading.Lock(), threading.Lock(), threading.Event()

    def add(self, chunk: bytes) -> None:
        with self._adding:
            if len(self._waiting) > _MOST_WAITING_BYTES:
                self._waiting[: _MOST_WAITING_BYTES // 2] = _GAP
            self._waiting += chunk
            if len(self._waiting) > _WORTH_WRITING_BYTES:
                self._is_due.set()

    def keep_writing(self) -> None:
        while True:
            self._is_due.wait(1)
            self._is_due.clear()
            self.flush()

    def flush(self) -> None:
        with self._writing, surviving(f"keep a copy of the output in {self._path.parent}"):
            with self._adding:
                output, self._waiting = self._waiting, bytearray()
            if self._written + len(output) > PART_BYTES:
                cut = output.find(b"\n") + 1
                self._append(output[:cut])
                del output[:cut]
                self._rotate()
            self._append(output)

    def _append(self, output: bytearray) -> None:
        if output:
            with collector.open_private(self._path, "ab") as file:
                file.write(output)
            self._written += len(output)

    def _rotate(self) -> None:
        last, first = (self._path.with_name(f"output.log.{age}") for age in (1, 2))
        with suppress(FileNotFoundError):
            if self._parts == 1:
                last.replace(first)
            self._path.replace(last)
        self._path.touch(collector.PRIVATE_FILE)
        self._written, self._parts = 0, self._parts + 1
