"""Whether training went on after something happened, and what each rank said last."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby, pairwise

import polars as pl

from stallscope.analyzer.printed import vocabulary
from stallscope.analyzer.printed.counters import Counter, counters_in
from stallscope.analyzer.printed.places import Place
from stallscope.parsers.lines.activity import KEPT_WITHOUT_RANK

# After a rank dies, its peers can still print the step that they were in.
_STEPS_THAT_PROVE_PROGRESS = 2


@dataclass(unsafe_hash=True)  # as with Place
class Mark:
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


class Progress:
    def __init__(self, rows: pl.DataFrame) -> None:
        self._rows = rows

    def _marks(self, kind: str, *conditions: pl.Expr) -> list[Mark]:
        rows = self._rows.filter(*conditions, mark=kind).select(
            "rank", "text", "since", "file", "line", "quote", "time", pl.col("utc").fill_null(False)
        )
        return [Mark(Place(*row[3:]), *row[:3]) for row in rows.rows()]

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

    def kinds_by(self, rank: int | None, file: int | None = None) -> list[Mark]:
        """The last line of each of that printer's last kinds of line, in order."""
        return self._kinds_by_printer.get((file, rank), [])

    @cached_property
    def kinds(self) -> list[Mark]:
        return self._marks("kind")

    def kinds_where(self, condition: pl.Expr) -> list[Mark]:
        return self._marks("kind", condition)

    @cached_property
    def _kinds_by_printer(self) -> dict[tuple[int | None, int | None], list[Mark]]:
        """By file and rank. The file None stands for all files."""
        by_printer = defaultdict(list)
        for mark in self.kinds:
            for file in (mark.place.file, None):
                by_printer[file, mark.rank].append(mark)
        return by_printer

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
    def last_steps(self) -> dict[tuple[int, int | None], Mark]:
        """Of each printer: a file and a rank."""
        return {(mark.place.file, mark.rank): mark for mark in self.recent}

    def steps_by(self, rank: int | None) -> list[Mark]:
        return self._recent_by_rank.get(rank, [])

    @cached_property
    def longest_pause(self) -> float | None:
        """The most seconds between two of one printer's last steps: the job's own rhythm."""
        pairs = (pair for marks in self._recent_by_rank.values() for pair in pairwise(marks))
        pauses = (one.place.seconds_until(other.place) for one, other in pairs if one.place.file == other.place.file)
        return max((pause for pause in pauses if pause is not None), default=None)

    @cached_property
    def ranks(self) -> frozenset[int]:
        return frozenset(self._rows["rank"].drop_nulls().unique().to_list())

    @cached_property
    def latest(self) -> Mark | None:
        last = list({mark.place.file: mark for mark in self.recent}.values())
        by_clock = all(mark.place.stamp for mark in last)
        return max(last, key=lambda m: (by_clock and m.place.stamp, m.place.line or 0), default=None)

    @cached_property
    def evaluations(self) -> list[Mark]:
        """The last lines of loops that count and measure. Unlike steps, they do not show that peers are alive."""
        repeated = self._marks("kind", pl.col("since") < pl.col("line"), pl.col("text").str.contains("[0-9] ?/ *[0-9]"))
        return [mark for mark in repeated if mark.fractions and vocabulary.gives_a_result(mark.text)]

    def began_before(self, place: Place) -> bool:
        """Progress in another file, with no clock to compare, is taken to have come first."""
        return any(not place.is_before(mark.place) for mark in self.first or self.recent)

    def went_on_after(self, place: Place, rank: int | None = None) -> bool:
        """By that rank's own lines if it prints progress at all, and otherwise by anyone's."""
        marks = self._recent_by_rank.get(rank) if rank is not None else None
        if not marks and not any(place.is_before(newest) for newest in self._newest):
            return False
        later = [mark for mark in marks or self._anyones if place.is_before(mark.place)]
        steps = {tuple(mark.counters) for mark in later}
        untagged = sum(mark.rank is None for mark in later)
        return len(steps) >= _STEPS_THAT_PROVE_PROGRESS or untagged >= KEPT_WITHOUT_RANK

    @cached_property
    def _anyones(self) -> list[Mark]:
        """One rank's lines are as good as a thousand's."""
        return self.recent[-4 * KEPT_WITHOUT_RANK :]

    @cached_property
    def _newest(self) -> set[Place]:
        """Of each file, by line and by the clock. What follows these follows all."""
        places = [mark.place for mark in self._anyones]
        by_clock = sorted((place for place in places if place.stamp), key=lambda place: place.stamp or ())
        return {newest for order in (places, by_clock) for newest in {place.file: place for place in order}.values()}

    def got_no_further(self, place: Place) -> bool:
        """What follows only repeats steps: a launcher can pass on one rank's output after another's."""
        steps = [mark.counters for mark in self.recent if mark.place.file == place.file]
        before = sum(mark.place.is_before(place) for mark in self.recent if mark.place.file == place.file)
        earlier_runs = [step for step, _ in groupby(steps)][:-1]
        is_untagged = all(mark.rank is None for mark in self.recent)
        return bool(steps) and is_untagged and steps[-1] in [*steps[:before], *earlier_runs]

    def lines_after(self, place: Place, rank: int | None) -> int:
        return self._last_lines.get((place.file, rank), 0) - (place.line or 0)
