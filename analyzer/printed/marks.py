"""The few lines that are kept of each printer, as objects."""

from collections.abc import Iterator
from functools import cache, cached_property
from typing import Any

import polars as pl
from msgspec import Struct

from stallscope.analyzer.printed.counters import Counter, counters_in
from stallscope.analyzer.printed.places import Place

COLUMNS = ["rank", "text", "since", "file", "line", "quote", "time", pl.col("utc").fill_null(False)]


class Mark(Struct, frozen=True, dict=True):
    place: Place
    rank: int | None
    text: str
    since: int | None = None  # for a kind of line: where it was first seen

    @cached_property
    def counters(self) -> list[Counter]:
        return counters_in(self.text)

    @property
    def step(self) -> str:
        """For people."""
        return ", ".join(map(str, self.counters[:2]))

    @property
    def fractions(self) -> list[tuple[float, int]]:
        """Its first counters that have a total."""
        return [(done, total) for _, done, total in self.counters if total is not None][:2]

    @property
    def is_at_its_total(self) -> bool:
        return bool(self.fractions) and all(done == total > 1 for done, total in self.fractions)

    @property
    def first_place(self) -> Place:
        return Place(self.place.file, self.since or self.place.line, "")


def mark_of(row: tuple[Any, ...]) -> Mark:
    return Mark(Place(*row[3:]), *row[:3])


class ByPrinter:
    """A mark is made only when it is asked for, since most of a large job's never are."""

    def __init__(self, rows: pl.DataFrame) -> None:
        self._rows, self._lines = rows.select(COLUMNS), rows["line"].to_list()
        self._numbers: dict[tuple[int | None, int | None], list[int]] = {}
        numbered = rows.select("file", "rank").with_row_index()
        for printers in (numbered, numbered.with_columns(file=None)):
            grouped = printers.group_by("file", "rank").agg("index").rows()
            self._numbers |= {(file, rank): own for file, rank, own in grouped}
        self._mark = cache(lambda number, row=self._rows.row: mark_of(row(number)))

    def of(self, rank: int | None, file: int | None) -> list[Mark]:
        return list(map(self._mark, self._numbers.get((file, rank), ())))

    def around(self, place: Place, rank: int | None) -> tuple[Iterator[Mark], Iterator[Mark]]:
        """In its file: those above it, from the nearest, and those below."""
        own, line = self._numbers.get((place.file, rank), []), place.line or 0
        above = (self._mark(number) for number in reversed(own) if self._lines[number] < line)
        return above, (self._mark(number) for number in own if self._lines[number] > line)
