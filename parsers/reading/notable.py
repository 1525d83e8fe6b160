"""What the sieve let through, over all pieces."""

import polars as pl

from stallscope.parsers import schema
from stallscope.parsers.formats.smi import columns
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
        notable, problems = self._without_orphan_rows(piece.notable)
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

    def _without_orphan_rows(self, notable: pl.DataFrame) -> tuple[pl.DataFrame, Tables]:
        """Rows of figures mean something only below an nvidia-smi header, and other programs print millions."""
        if notable.is_empty() or notable["file"][0] in self._files_with_header:
            return notable, {}
        text = pl.col("text")
        below_header = text.str.contains(f"^(?:{columns.HEADER})").cum_max().over("file")
        marked = notable.with_columns(below=below_header, row=text.str.contains(f"^(?:{columns.ROW})"))
        self._files_with_header.update(marked.filter("below")["file"].unique())
        is_orphan = marked["row"] & ~marked["below"]
        orphans = notable.filter(is_orphan).filter(text.str.contains(columns.HEADERLESS_ROW))
        firsts = orphans.unique("file", keep="first", maintain_order=True)
        problems = schema.conform("problems", firsts.with_columns(problem=pl.lit(columns.NO_HEADER), lost=False))
        return notable.filter(~is_orphan), {"problems": problems}
