"""What was found in logs that are still being written, so that the next reading can go on from near their ends."""

import zlib
from functools import reduce
from pathlib import Path

from msgspec import Struct, field

from stallscope.parsers import schema
from stallscope.parsers.intake.pieces import OnDisk
from stallscope.parsers.reading import notable
from stallscope.parsers.reading.log import Sieve, SievedPiece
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
    ahead: list[tuple[Tables, SievedPiece]] = []

    def advance(self, position: Position | None, tables: Tables, found: SievedPiece, sieve: Sieve) -> None:
        """What comes with no position counts once the rest has come."""
        self.ahead.append((tables, found))
        if position is None:
            return
        self.position, self.checksum = position, _checksum(self.log, position.offset)
        self.tables = reduce(schema.add, (rows for rows, _ in self.ahead), dict(self.tables))
        self.found = notable.merged([*filter(None, [self.found]), *(each for _, each in self.ahead)], sieve)
        self.ahead = []


class Bookmarks:
    def __init__(self) -> None:
        self._by_log: dict[tuple[int, Path], Bookmark] = {}

    def of(self, file: int, log: OnDisk) -> Bookmark:
        """A new one if the log was rotated, cut or written anew."""
        bookmark = self._by_log.get((file, log.path))
        offset = bookmark.position.offset if bookmark else 0
        if bookmark is None or log.size <= offset or bookmark.checksum != _checksum(log, offset):
            bookmark = self._by_log[file, log.path] = Bookmark(log)
        bookmark.log, bookmark.ahead = log, []
        return bookmark


def _checksum(log: OnDisk, offset: int) -> int:
    length = min(offset, _CHECKED_BYTES)
    return zlib.crc32(log(0, length) + log(offset - length, length))
