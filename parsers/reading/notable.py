"""What the sieve let through, over all pieces."""

import polars as pl

from stallscope.parsers.formats import smi
from stallscope.parsers.lines import activity
from stallscope.parsers.reading import log
from stallscope.parsers.reading.log import SievedPiece
from stallscope.parsers.schema import Tables

_FEWEST_WORTH_MERGING = 100_000


class Notable:
    def __init__(self) -> None:
        self._pieces: list[SievedPiece] = []
        self._rows = self._rows_when_merged = 0
        self._files_with_header: set[int] = set()

    def add(self, piece: SievedPiece) -> Tables:
        notable, problems = smi.without_orphan_rows(piece.notable, self._files_with_header)
        self._pieces.append(SievedPiece(notable, piece.marks))
        self._rows += notable.height + piece.marks.height
        if self._rows > 3 * self._rows_when_merged + _FEWEST_WORTH_MERGING and (merged := self.all()):
            self._pieces = [merged]
            self._rows = self._rows_when_merged = merged.notable.height + merged.marks.height
        return problems

    def all(self) -> SievedPiece | None:
        if not self._pieces:
            return None
        notable = log.without_floods(pl.concat(piece.notable for piece in self._pieces))
        return SievedPiece(notable, activity.merge(pl.concat(piece.marks for piece in self._pieces)))
