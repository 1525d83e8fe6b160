"""What the prefilter let through, over all pieces."""

from collections.abc import Sequence

import polars as pl

from stallscope.parsers.formats import smi
from stallscope.parsers.lines import activity
from stallscope.parsers.lines.repeats import detached
from stallscope.parsers.reading import log
from stallscope.parsers.reading.log import PrefilteredPiece
from stallscope.parsers.reading.workers import release_freed_memory
from stallscope.parsers.schema import Tables

_FEWEST_WORTH_MERGING = 100_000
# Where each of many ranks has a file, a few show how the job went, and the others' last steps who lags.
_MOST_FILES_WITH_STEPS, _MOST_STEPS = 1024, 1 << 18
_FILES_THAT_SHOW_IT, _LAST_STEPS = 64, 12
_IS_A_STEP = pl.col("mark") == "series"


class Notable:
    def __init__(self, prefilter: log.Prefilter) -> None:
        self._prefilter = prefilter
        self._pieces: list[PrefilteredPiece] = []
        self._rows = self._rows_when_merged = 0
        self._files_with_header: set[int] = set()
        self._files_with_steps: set[int] = set()

    def add(self, piece: PrefilteredPiece) -> Tables:
        notable, problems = smi.without_orphan_rows(piece.notable, self._files_with_header)
        self._files_with_steps.update(piece.marks["file"].filter(piece.marks["mark"] == "series").unique())
        marks = detached(self._with_last_steps(piece.marks, _LAST_STEPS)) if self._are_many else piece.marks
        self._pieces.append(PrefilteredPiece(notable, marks))
        self._rows += notable.height + marks.height
        if self._rows > 3 * self._rows_when_merged + _FEWEST_WORTH_MERGING:
            self._pieces = [so_far := merged(self._pieces, self._prefilter)]
            self._rows = self._rows_when_merged = so_far.notable.height + so_far.marks.height
        return problems

    def all(self) -> PrefilteredPiece | None:
        """Only once, at the end."""
        if not self._pieces:
            return None
        if self._rows > _FEWEST_WORTH_MERGING:
            release_freed_memory()
        found, self._pieces = merged(self._pieces, self._prefilter), []
        files, marks = len(self._files_with_steps), found.marks
        if self._are_many or (files > _FILES_THAT_SHOW_IT and marks.select(_IS_A_STEP.sum()).item() > _MOST_STEPS):
            marks = self._with_last_steps(marks, _LAST_STEPS if self._are_many else _MOST_STEPS // 4 // files)
        # Rows that polars picks from one chunk share their strings with it. From several chunks they are copied.
        marks = marks.rechunk().sort("file", "line", maintain_order=True)  # a bar's redraws share one line
        return PrefilteredPiece(found.notable.rechunk(), marks)

    @property
    def _are_many(self) -> bool:
        return len(self._files_with_steps) > _MOST_FILES_WITH_STEPS

    def _with_last_steps(self, marks: pl.DataFrame, count: int) -> pl.DataFrame:
        is_late = _IS_A_STEP.cum_sum(reverse=True).over("file") <= count
        return marks.filter(
            ~_IS_A_STEP | is_late | (pl.col("file") < sorted(self._files_with_steps)[_FILES_THAT_SHOW_IT])
        )


def merged(pieces: Sequence[PrefilteredPiece], prefilter: log.Prefilter) -> PrefilteredPiece:
    notable = log.without_floods(pl.concat(piece.notable for piece in pieces), prefilter)
    notable = log.without_needless_rows(notable, prefilter)
    return PrefilteredPiece(notable, activity.merge(pl.concat(piece.marks for piece in pieces)))
