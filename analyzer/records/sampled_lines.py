"""The few lines that are kept of each printer, as objects."""

from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache
from typing import Any

import polars as pl

from stallscope.analyzer.records.locations import Location
from stallscope.analyzer.records.words import Worded
from stallscope.parsers.lines import counters

COLUMNS = ["file", "line", "quote", "time", pl.col("utc").fill_null(False), "signs", "text", "rank", "since"]
COLUMNS += counters.COLUMNS
_MARKS_CACHED = 4096


class SampledLine(Worded, frozen=True):
    location: Location
    rank: int | None
    since: int | None  # for a kind of line: where it was first seen
    unit: str | None  # the name of its step counter; a bar's has none
    step: int | None
    total: int | None
    epoch: float | None
    epochs: int | None
    loss: float | None
    elapsed: int | None  # seconds, by its progress bar
    left: int | None

    @property
    def position(self) -> tuple[float, int]:
        """In the order of training."""
        return self.epoch or 0, self.step or 0

    @property
    def counted(self) -> str:
        """For people: `epoch 3/10, step 40`."""
        if self.epoch is None and self.step is None:
            return ""
        counts = (("epoch", self.epoch, self.epochs), (self.unit or "", self.step, self.total))
        told = (f"{name} {done:.12g}" + (f"/{of}" if of else "") for name, done, of in counts if done is not None)
        return ", ".join(map(str.strip, told))

    @property
    def first_location(self) -> Location:
        return Location(self.location.file, self.since or self.location.line, "")


def mark_of(row: tuple[Any, ...]) -> SampledLine:
    return SampledLine(Location(*row[:5]), *row[7:], signs=row[5], text=row[6])


def marks_in(rows: pl.DataFrame) -> list[SampledLine]:
    return list(map(mark_of, rows.select(COLUMNS).rows()))


class ByPrinter:
    """A mark is made only when it is asked for, since most of a large job's never are."""

    def __init__(self, rows: pl.DataFrame, is_wanted: pl.Expr) -> None:
        self._rows, self._are_wanted = rows.select(COLUMNS), rows.select(is_wanted).to_series()
        self._mark = lru_cache(_MARKS_CACHED)(lambda number, row=self._rows.row: mark_of(row(number)))

    def of(self, rank: int | None, file: int | None) -> list[SampledLine]:
        return list(map(self._mark, self._numbers(rank, file)))

    def around(self, location: Location, rank: int | None) -> tuple[Iterator[SampledLine], Iterator[SampledLine]]:
        """In its file: those above it, from the nearest, and those below."""
        own, lines, line = self._numbers(rank, location.file), self._lines, location.line or 0
        above = (self._mark(number) for number in reversed(own) if lines[number] < line)
        return above, (self._mark(number) for number in own if lines[number] > line)

    def _numbers(self, rank: int | None, file: int | None) -> Sequence[int]:
        keys, numbers = self._by_rank if file is None else self._by_file_and_rank
        key = ((file or 0) << 32) + (-1 if rank is None else rank)
        return numbers[bisect_left(keys, key) : bisect_right(keys, key)]

    @cached_property
    def _lines(self) -> Sequence[int]:
        return compact(self._rows["line"])

    @cached_property
    def _by_rank(self) -> tuple[Sequence[int], Sequence[int]]:
        return self._sorted_by(pl.col("rank").fill_null(-1))

    @cached_property
    def _by_file_and_rank(self) -> tuple[Sequence[int], Sequence[int]]:
        return self._sorted_by(pl.col("file").cast(pl.Int64) * 2**32 + pl.col("rank").fill_null(-1))

    def _sorted_by(self, key: pl.Expr) -> tuple[Sequence[int], Sequence[int]]:
        """The keys in order, and the row of each."""
        rows = self._rows.select(key=key).with_row_index().filter(self._are_wanted).sort("key", maintain_order=True)
        return compact(rows["key"]), compact(rows["index"])


def compact(numbers: pl.Series) -> Sequence[int]:
    """As quick to index as a list, in a fifth of its memory."""
    return array("q", numbers.to_list())
