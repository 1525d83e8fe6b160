"""The tables `lines` and `collectives` in full, for a run with large logs. Each piece is parsed on first use."""

import atexit
import threading
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial

import polars as pl
from polars.io.plugins import register_io_source

from stallscope.parsers.reading import parts, stored_lines
from stallscope.parsers.reading.stored_lines import Styles
from stallscope.parsers.reading.workers import threads
from stallscope.parsers.schema import SCHEMAS

_LINES_IN_A_MARGIN = 500
_LINES_AT_ONCE = stored_lines.MOST_LINES - 2 * _LINES_IN_A_MARGIN
Saved = Callable[[str, Callable[[], bytes]], bytes]  # what was saved under a name, or else what the function makes

# After a LIMIT, a thread of polars can still be asking for rows. It aborts the process if Python ends under it.
_making_a_batch = threading.Lock()
atexit.register(_making_a_batch.acquire)


class Unparsed:
    def __init__(self, pieces: Sequence[pl.LazyFrame], styles: Styles, saved: Saved) -> None:
        """`pieces` are those of the table `lines`. What is read from them is held as Parquet, which is small."""
        self._pieces, self._styles = pieces, styles
        self._ranks = cache(lambda piece: saved(f"ranks-{piece}", partial(self._read_ranks, piece)))
        self._calls = cache(lambda piece: saved(f"collectives-{piece}", partial(self._read_calls, piece)))

    def lines(self) -> pl.LazyFrame:
        return self._lazily("lines", self._lines_in)

    def collectives(self) -> pl.LazyFrame:
        """Of the unparsed files only."""
        return self._lazily("collectives", lambda piece, *_: pl.scan_parquet(self._calls(piece)))

    def _lazily(self, table: str, rows_in: Callable[[int, Sequence[str], pl.Expr], pl.LazyFrame]) -> pl.LazyFrame:
        """Nothing is parsed until a query runs, and then only what it needs."""

        def batches(
            columns: list[str] | None, condition: pl.Expr | None, most_rows: int | None, _: int | None
        ) -> Iterator[pl.DataFrame]:
            names = SCHEMAS[table].names() if columns is None else columns
            is_wanted = pl.lit(True) if condition is None else condition

            def batch(piece: int) -> pl.DataFrame:
                return rows_in(piece, names, is_wanted).filter(is_wanted).select(names).collect()

            with threads() as workers:
                found: Iterator[pl.DataFrame] = workers.in_order(partial(batch, n) for n in range(len(self._pieces)))
                for rows in found:
                    yield rows if most_rows is None else rows.head(most_rows)
                    if most_rows is not None and (most_rows := most_rows - rows.height) <= 0:
                        return

        return register_io_source(lambda *wanted: _finished_before_exit(batches(*wanted)), schema=SCHEMAS[table])

    def _lines_in(self, piece: int, columns: Sequence[str], is_wanted: pl.Expr) -> pl.LazyFrame:
        rows = self._pieces[piece]
        needs_ranks = "rank" in is_wanted.meta.root_names() or (
            "rank" in columns and not rows.filter(is_wanted).select("line").collect().is_empty()
        )
        return rows.with_columns(pl.read_parquet(self._ranks(piece))["rank"]) if needs_ranks else rows

    def _read_ranks(self, piece: int) -> bytes:
        ranks = (
            stored_lines.with_ranks(lines, self._styles).select("rank").slice(own.start, len(own))
            for lines, own in self._with_margins(piece)
        )
        return parts.as_parquet(pl.concat(ranks))

    def _read_calls(self, piece: int) -> bytes:
        calls = (stored_lines.collectives(lines, self._styles, own) for lines, own in self._with_margins(piece))
        return parts.as_parquet(pl.concat(calls))

    def _with_margins(self, piece: int) -> Iterator[tuple[pl.DataFrame, range]]:
        """The piece in slices, each with the lines around it, and with the positions of its own rows among those."""
        before = [each.tail(_LINES_IN_A_MARGIN).collect() for each in self._pieces[max(0, piece - 1) : piece]]
        after = [each.head(_LINES_IN_A_MARGIN).collect() for each in self._pieces[piece + 1 : piece + 2]]
        lines = pl.concat([*before, self._pieces[piece].collect(), *after])
        first, end = sum(map(len, before)), lines.height - sum(map(len, after))
        for start in range(first, max(end, first + 1), _LINES_AT_ONCE):
            lead, length = min(start, _LINES_IN_A_MARGIN), min(_LINES_AT_ONCE, end - start)
            yield lines.slice(start - lead, lead + length + _LINES_IN_A_MARGIN), range(lead, lead + length)


def _finished_before_exit(batches: Iterator[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    while True:
        with _making_a_batch:
            batch = next(batches, None)
        if batch is None:
            return
        yield batch
