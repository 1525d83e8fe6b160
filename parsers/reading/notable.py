"""What the sieve let through, over all pieces."""

from collections.abc import Sequence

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
        if self._rows > 3 * self._rows_when_merged + _FEWEST_WORTH_MERGING:
            self._pieces = [so_far := merged(self._pieces)]
            self._rows = self._rows_when_merged = so_far.notable.height + so_far.marks.height
        return problems

    def all(self) -> SievedPiece | None:
        """Only once, at the end."""
        if not self._pieces:
            return None
        found, self._pieces = merged(self._pieces), []
        return SievedPiece(found.notable, activity.within_bounds(found.marks))


def merged(pieces: Sequence[SievedPiece]) -> SievedPiece:
    notable = log.without_floods(pl.concat(piece.notable for piece in pieces))
    return SievedPiece(notable, activity.merge(pl.concat(piece.marks for piece in pieces)))
