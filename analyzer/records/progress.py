"""Whether training went on after something happened, and what each rank said last."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, lru_cache
from itertools import groupby, pairwise

import polars as pl

from stallscope.analyzer.records.locations import HAS_A_STAMP, Location
from stallscope.analyzer.records.sampled_lines import COLUMNS, ByPrinter, SampledLine, compact, mark_of, marks_in
from stallscope.analyzer.records.series import Training
from stallscope.analyzer.records.severity import LINE_KEY
from stallscope.parsers.lines.activity import KEPT_WITHOUT_RANK, is_recent
from stallscope.parsers.lines.signs import has

# After a rank dies, its peers can still print the step that they were in.
_STEPS_THAT_PROVE_PROGRESS = 2
_IS_A_KIND = pl.col("mark") == "kind"
_IS_A_STATEMENT = _IS_A_KIND & ~has("no-statement")
IS_AN_EVALUATION = _IS_A_KIND & (pl.col("since") < pl.col("line")) & pl.col("total").is_not_null() & has("result")


class Progress:
    def __init__(self, activity: pl.DataFrame, counting: pl.DataFrame) -> None:
        self._rows, self._counting, self.training = activity, counting, Training(counting)

    def until(self, line: int) -> "Progress":
        """Of one file, as it was above that line."""
        above = pl.col("line") < line
        is_all = self._rows.select(above.all()).item()
        return self if is_all else Progress(self._rows.filter(above), self._counting.filter(above))

    def _marks(self, kind: str, *conditions: pl.Expr) -> list[SampledLine]:
        return marks_in(self._rows.filter(*conditions, mark=kind))

    @cached_property
    def first(self) -> list[SampledLine]:
        """Each process's first line of training."""
        return marks_in(self.training.rows.unique(["file", "rank"], keep="first", maintain_order=True))

    @cached_property
    def recent(self) -> list[SampledLine]:
        """Each process's last few."""
        return marks_in(self.training.rows.filter(is_recent()))

    @cached_property
    def last_words(self) -> list[SampledLine]:
        return self._marks("last")

    def kinds_with(self, counter: str) -> pl.DataFrame:
        return self._rows.filter(_IS_A_KIND, pl.col(counter).is_not_null())

    def ranks_that_said(self, *signs: str) -> frozenset[int | None]:
        return frozenset(self._rows.select(pl.col("rank").filter(_IS_A_KIND & has(*signs)).unique())["rank"])

    @property
    def statements(self) -> pl.DataFrame:
        """Their locations, `rank` and `text`. All columns would take three times the memory."""
        columns = ("file", "line", "quote", "time", "utc", "rank", "text")
        return self._rows.select(columns).filter(self._rows.select(_IS_A_STATEMENT).to_series())

    def statements_where(self, condition: pl.Expr) -> ByPrinter:
        return ByPrinter(self._rows, _IS_A_STATEMENT & condition)

    def kinds_by(self, rank: int | None, file: int | None = None) -> list[SampledLine]:
        """The last line of each of that printer's last kinds of line, in order. The file None stands for all."""
        return self._kinds_by_printer.of(rank, file)

    def statements_by(self, rank: int | None, file: int | None = None) -> list[SampledLine]:
        return self._statements_by_printer.of(rank, file)

    def statement_above(self, location: Location, rank: int | None) -> SampledLine | None:
        return next(self._statements_by_printer.around(location, rank)[0], None)

    def statements_below(self, location: Location, rank: int | None) -> Iterator[SampledLine]:
        return self._statements_by_printer.around(location, rank)[1]

    def kinds_below(self, location: Location, rank: int | None) -> Iterator[SampledLine]:
        return self._kinds_by_printer.around(location, rank)[1]

    def last_kinds(self, most: int) -> list[SampledLine]:
        """Of all printers, each kind once."""
        return marks_in(self._rows.filter(_IS_A_STATEMENT).unique("text", keep="last", maintain_order=True).tail(most))

    @cached_property
    def kinds(self) -> list[SampledLine]:
        return self._marks("kind")

    def kinds_where(self, condition: pl.Expr) -> list[SampledLine]:
        return self._marks("kind", condition)

    @cached_property
    def _kinds_by_printer(self) -> ByPrinter:
        return ByPrinter(self._rows, _IS_A_KIND)

    @cached_property
    def _statements_by_printer(self) -> ByPrinter:
        return ByPrinter(self._rows, _IS_A_STATEMENT)

    @cached_property
    def _timed(self) -> tuple[Sequence[int], Callable[[int], SampledLine]]:
        """Where the lines with a time are, and the mark of each. Many errors have the same one above them."""
        rows = self._rows.select(COLUMNS)
        is_timed = (pl.col("mark") != "last") & HAS_A_STAMP
        timed = self._rows.select(key=LINE_KEY, is_timed=is_timed).with_row_index().filter("is_timed")
        keys, numbers = map(compact, timed.sort("key", maintain_order=True).select("key", "index"))
        return keys, lru_cache(lambda nth: mark_of(rows.row(numbers[nth])))

    def _timed_before(self, file: int, line: int) -> SampledLine | None:
        keys, mark = self._timed
        before = bisect_left(keys, (file << 32) + line)
        return mark(before - 1) if before and keys[before - 1] >> 32 == file else None

    def last_timed(self, location: Location) -> Location | None:
        """The nearest line above it that has a time."""
        mark = self._timed_before(location.file, location.line or 0)
        return mark.location if mark else None

    def printer_of(self, timed: Location) -> int | None:
        mark = self._timed_before(timed.file, (timed.line or 0) + 1)
        return mark.rank if mark and mark.location.line == timed.line else None

    @cached_property
    def _last_lines(self) -> dict[tuple[int, int | None], int]:
        rows = self._rows.filter(mark="last").select("file", "rank", "line").rows()
        return {(file, rank): line for file, rank, line in rows}

    @cached_property
    def _recent_by_rank(self) -> dict[int | None, list[SampledLine]]:
        by_rank = defaultdict(list)
        for mark in self.recent:
            by_rank[mark.rank].append(mark)
        return by_rank

    @cached_property
    def last_steps(self) -> dict[tuple[int, int | None], SampledLine]:
        """Of each printer: a file and a rank."""
        return {(mark.location.file, mark.rank): mark for mark in self.recent}

    def steps_by(self, rank: int | None) -> list[SampledLine]:
        return self._recent_by_rank.get(rank, [])

    @cached_property
    def longest_pause(self) -> float | None:
        """The most seconds between two of one printer's last steps: the job's own rhythm."""
        pairs = (pair for marks in self._recent_by_rank.values() for pair in pairwise(marks))
        pauses = (
            one.location.seconds_until(other.location)
            for one, other in pairs
            if one.location.file == other.location.file
        )
        return max((pause for pause in pauses if pause is not None), default=None)

    @cached_property
    def ranks(self) -> frozenset[int]:
        return frozenset(self._rows["rank"].drop_nulls().unique().to_list())

    @cached_property
    def latest(self) -> SampledLine | None:
        last = list({mark.location.file: mark for mark in self.recent}.values())
        by_clock = all(mark.location.stamp for mark in last)
        return max(last, key=lambda m: (by_clock and m.location.stamp, m.location.line or 0), default=None)

    @cached_property
    def evaluations(self) -> list[SampledLine]:
        """The last lines of loops that count and measure. Unlike steps, they do not show that peers are alive."""
        return marks_in(self._rows.filter(IS_AN_EVALUATION))

    def began_before(self, location: Location) -> bool:
        """Progress in another file, with no clock to compare, is taken to have come first."""
        return any(not location.is_before(mark.location) for mark in self.first or self.recent)

    def went_on_after(self, location: Location, rank: int | None = None) -> bool:
        """By that rank's own lines if it prints progress at all, and otherwise by anyone's."""
        marks = self._recent_by_rank.get(rank) if rank is not None else None
        if not marks and not any(location.is_before(newest) for newest in self._newest):
            return False
        later = [mark for mark in marks or self._anyones if location.is_before(mark.location)]
        steps = {mark.position for mark in later}
        untagged = sum(mark.rank is None for mark in later)
        return len(steps) >= _STEPS_THAT_PROVE_PROGRESS or untagged >= KEPT_WITHOUT_RANK

    @cached_property
    def _anyones(self) -> list[SampledLine]:
        """One rank's lines are as good as a thousand's."""
        return self.recent[-4 * KEPT_WITHOUT_RANK :]

    @cached_property
    def _newest(self) -> set[Location]:
        """Of each file, by line and by the clock. What follows these follows all."""
        locations = [mark.location for mark in self._anyones]
        by_clock = sorted(
            (location for location in locations if location.stamp), key=lambda location: location.stamp or ()
        )
        return {
            newest
            for order in (locations, by_clock)
            for newest in {location.file: location for location in order}.values()
        }

    def got_no_further(self, location: Location) -> bool:
        """What follows only repeats steps: a launcher can pass on one rank's output after another's."""
        steps = [mark.position for mark in self.recent if mark.location.file == location.file]
        before = sum(mark.location.is_before(location) for mark in self.recent if mark.location.file == location.file)
        earlier_runs = [step for step, _ in groupby(steps)][:-1]
        is_untagged = all(mark.rank is None for mark in self.recent)
        return bool(steps) and is_untagged and steps[-1] in [*steps[:before], *earlier_runs]

    def lines_after(self, location: Location, rank: int | None) -> int:
        return self._last_lines.get((location.file, rank), 0) - (location.line or 0)
