"""Whether training went on after something happened, and what each rank said last."""

import re
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby

import polars as pl

from stallscope.analyzer.printed.places import Place
from stallscope.parsers.lines.activity import KEPT_WITHOUT_RANK

COUNTER = re.compile(r"(?i)(?:steps?|epoch|iter(?:ation)?|batch)\D{0,12}[0-9]+(?:\.[0-9]+)?|[0-9]+ ?/ ?[0-9]+")
# After a rank dies, its peers can still print the step that they were in.
_STEPS_THAT_PROVE_PROGRESS = 2


@dataclass(frozen=True)
class Mark:
    place: Place
    rank: int | None
    text: str


class Progress:
    def __init__(self, rows: pl.DataFrame) -> None:
        self._rows = rows

    def _marks(self, kind: str) -> list[Mark]:
        rows = self._rows.filter(mark=kind).select(
            "rank", "text", "file", "line", "quote", "time", pl.col("utc").fill_null(False)
        )
        return [Mark(Place(*row[2:]), row[0], row[1]) for row in rows.rows()]

    @cached_property
    def first(self) -> list[Mark]:
        return self._marks("first")

    @cached_property
    def recent(self) -> list[Mark]:
        return self._marks("progress")

    @cached_property
    def last_words(self) -> list[Mark]:
        return self._marks("last")

    @property
    def kinds_of_line(self) -> pl.DataFrame:
        return self._rows.filter(mark="kind")

    @cached_property
    def _last_lines(self) -> dict[tuple[int, int | None], int]:
        rows = self._rows.filter(mark="last").select("file", "rank", "line").rows()
        return {(file, rank): line for file, rank, line in rows}

    @cached_property
    def _recent_by_rank(self) -> dict[int | None, list[Mark]]:
        by_rank = defaultdict(list)
        for mark in self.recent:
            by_rank[mark.rank].append(mark)
        return by_rank

    @cached_property
    def ranks(self) -> frozenset[int]:
        return frozenset(self._rows["rank"].drop_nulls().unique().to_list())

    @cached_property
    def latest(self) -> Mark | None:
        return max(self.recent, key=lambda mark: mark.place.line or 0, default=None)

    def began_before(self, place: Place) -> bool:
        """Progress in another file, with no clock to compare, is taken to have come first."""
        return any(not place.is_before(mark.place) for mark in self.first or self.recent)

    def went_on_after(self, place: Place, rank: int | None = None) -> bool:
        """By that rank's own lines if it prints progress at all, and otherwise by anyone's."""
        marks = self._recent_by_rank.get(rank) if rank is not None else None
        # One rank's lines are as good as a thousand's.
        later = [mark for mark in marks or self.recent[-4 * KEPT_WITHOUT_RANK :] if place.is_before(mark.place)]
        steps = {tuple(COUNTER.findall(mark.text)) for mark in later}
        untagged = sum(mark.rank is None for mark in later)
        return len(steps) >= _STEPS_THAT_PROVE_PROGRESS or untagged >= KEPT_WITHOUT_RANK

    def got_no_further(self, place: Place) -> bool:
        """What follows only repeats steps: a launcher can pass on one rank's output after another's."""
        steps = [COUNTER.findall(mark.text) for mark in self.recent if mark.place.file == place.file]
        before = sum(mark.place.is_before(place) for mark in self.recent if mark.place.file == place.file)
        earlier_runs = [step for step, _ in groupby(steps)][:-1]
        is_untagged = all(mark.rank is None for mark in self.recent)
        return bool(steps) and is_untagged and steps[-1] in [*steps[:before], *earlier_runs]

    def lines_after(self, place: Place, rank: int | None) -> int:
        return self._last_lines.get((place.file, rank), 0) - (place.line or 0)
