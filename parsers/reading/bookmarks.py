"""What was found in logs that are still being written, so that the next reading can go on from near their ends."""

import zlib
from pathlib import Path

from msgspec import Struct, field

from stallscope.parsers import schema
from stallscope.parsers.intake.pieces import OnDisk
from stallscope.parsers.reading import notable
from stallscope.parsers.reading.log import SievedPiece
from stallscope.parsers.reading.positions import Position
from stallscope.parsers.schema import Tables

_CHECKED_BYTES = 4096


class Bookmark(Struct):
    """Holds all that was found before its `position`."""

    log: OnDisk
    position: Position = field(default_factory=Position)
    checksum: int = 0
    tables: Tables = {}
    found: SievedPiece | None = None

    def advance(self, position: Position, tables: Tables, found: SievedPiece) -> None:
        self.position, self.checksum = position, _checksum(self.log, position.offset)
        self.tables = schema.add(dict(self.tables), tables)
        self.found = notable.merged([self.found, found]) if self.found else found


class Bookmarks:
    def __init__(self) -> None:
        self._by_log: dict[tuple[int, Path], Bookmark] = {}

    def of(self, file: int, log: OnDisk) -> Bookmark:
        """A new one if the log was rotated, cut or written anew."""
        bookmark = self._by_log.get((file, log.path))
        offset = bookmark.position.offset if bookmark else 0
        if bookmark is None or log.size <= offset or bookmark.checksum != _checksum(log, offset):
            bookmark = self._by_log[file, log.path] = Bookmark(log)
        bookmark.log = log
        return bookmark


def _checksum(log: OnDisk, offset: int) -> int:
    length = min(offset, _CHECKED_BYTES)
    return zlib.crc32(log(0, length) + log(offset - length, length))
