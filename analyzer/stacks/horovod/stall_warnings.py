"""Horovod's stall warnings over time, and the standoff that the last of them describes."""

from collections import defaultdict
from dataclasses import dataclass, replace

import polars as pl

from stallscope.analyzer.blame.standoff import Standoff, Wait
from stallscope.analyzer.printed.places import Place
from stallscope.analyzer.stacks.horovod import tensor_names

_WARNING = ["file", "rank", "warning"]
_RECENT_WARNINGS = 4
_SAME_CHECK_SECONDS = 0.5


@dataclass(frozen=True)
class StallWarning:
    key: tuple[int, int | None, int]
    place: Place  # its first row, or its header if it has none
    threshold: int | None
    missing: frozenset[int]
    is_shutdown: bool
    only_broadcasts: bool

    @property
    def reporter(self) -> int:
        return self.key[1] or 0


@dataclass(frozen=True)
class _Row:
    place: Place
    is_ready: bool
    by_rank: bool
    ranks: list[int]
    tensors: list[str]
    more: bool
    cut: bool


class StallWarnings:
    def __init__(self, waits: pl.DataFrame, ranks: frozenset[int], size_is_known: bool) -> None:
        self._waits, self._ranks, self._size_is_known = waits, ranks, size_is_known
        self.all = _summaries(waits, ranks)
        listed = waits.drop_nulls("listed")
        # Before 0.16.2 the check's times were fixed.
        self.is_before_0_16_2 = not listed.is_empty() and not listed["by_rank"].any()

    @property
    def last_episode(self) -> list[StallWarning]:
        """The run of warnings at the end that repeat one stall."""
        reporter = min(warning.reporter for warning in self.all)
        own = [warning for warning in self.all if warning.reporter == reporter]
        start = len(own) - 1
        while start > 0 and _repeats(own[start - 1], own[start]):
            start -= 1
        return own[start:]

    def standoff(self) -> Standoff | None:
        by_reporter: dict[int, list[StallWarning]] = defaultdict(list)
        for warning in self.all:
            by_reporter[warning.reporter].append(warning)
        views = {reporter: view for reporter, own in sorted(by_reporter.items()) if (view := self._view(own))}
        return _across_process_sets(views) if views else None

    def _view(self, warnings: list[StallWarning]) -> Standoff | None:
        """One reporter's last complete warning."""
        views: list[tuple[Standoff, bool]] = []
        previous: StallWarning | None = None
        for warning in warnings[-_RECENT_WARNINGS:]:
            rows = self._rows(warning)
            view = self._standoff(rows)
            gap = previous.place.seconds_until(warning.place) if previous else None
            if views and gap is not None and 0 < gap < _SAME_CHECK_SECONDS:  # one check warns for each process set
                view = replace(view, waits=views.pop()[0].waits + view.waits)
            if view.waits:
                views.append((view, any(row.cut for row in rows)))
            previous = warning
        if not views:
            return None
        last, last_is_cut = views[-1]
        for earlier, _ in reversed(views[:-1]):
            # A paste can end inside a warning, and ranks that block each other do not get free again.
            is_part = set(last.tensors) <= set(earlier.tensors) or last_is_cut
            if is_part and (last_is_cut or (earlier.sides and not last.sides)):
                return earlier
        return last

    def _rows(self, warning: StallWarning) -> list[_Row]:
        own = self._waits.filter(
            pl.col(name).eq_missing(value) for name, value in zip(_WARNING, warning.key, strict=True)
        )
        return [
            _Row(
                Place.of(r),
                r["listed"] == "ready",
                r["by_rank"],
                r["ranks"],
                r["tensors"],
                r["more"],
                r["cut"],
            )
            for r in own.drop_nulls("listed").iter_rows(named=True)
        ]

    def _standoff(self, rows: list[_Row]) -> Standoff:
        # A rank list that was cut would make the ranks after the cut look absent, or present.
        usable = [row for row in rows if row.by_rank or not row.cut] or [r for r in rows if r.ranks and not r.is_ready]
        spelling = tensor_names.restore_lost_characters({name for row in usable for name in row.tensors})
        listed: dict[str, set[int]] = defaultdict(set)
        first_row: dict[str, _Row] = {}
        # Names are sorted and only six are printed: a rank may also lack any name after its last.
        last_names: dict[str, set[int]] = defaultdict(set)
        for row in usable:
            names = [spelling.get(name, name) for name in row.tensors]
            for name in names:
                listed[name].update(row.ranks)
                first_row.setdefault(name, row)
            if row.more:
                last_names[names[-1]].update(row.ranks)
        waits = []
        for name, ranks in listed.items():
            ready = frozenset(ranks) if first_row[name].is_ready else self._ranks - ranks
            unsure = {rank for last, cut_short in last_names.items() if last < name for rank in cut_short}
            waits.append(Wait(name, ready - unsure or ready, first_row[name].place))
        is_uncut = not any(row.cut for row in rows)
        return Standoff(self._ranks, tuple(waits), self._size_is_known and is_uncut, is_stated=is_uncut)


def ranks_listed(waits: pl.DataFrame) -> frozenset[int]:
    return frozenset(waits["ranks"].explode().drop_nulls().unique())


def _summaries(waits: pl.DataFrame, ranks: frozenset[int]) -> list[StallWarning]:
    if waits.is_empty():
        return []
    is_row, is_ready = pl.col("listed").is_not_null(), pl.col("listed") == "ready"
    warnings = waits.group_by(_WARNING, maintain_order=True).agg(
        pl.col("line", "quote").get(is_row.arg_max()),
        pl.col("time", "utc", "threshold").drop_nulls().first(),
        missing=pl.col("ranks").filter(is_row & ~is_ready).explode().unique(),
        ready=pl.col("ranks").filter(is_ready & ~pl.col("cut")).unique(),
        shutdown=pl.col("shutdown").any(),
        broadcasts=pl.col("tensors").explode().str.contains("(?i)broadcast").all() & is_row.any(),
    )
    return [
        StallWarning(
            key=(row["file"], row["rank"], row["warning"]),
            place=Place.of(row),
            threshold=row["threshold"],
            missing=frozenset(row["missing"]).union(*(ranks.difference(ready) for ready in row["ready"])),
            is_shutdown=row["shutdown"],
            only_broadcasts=row["broadcasts"],
        )
        for row in warnings.iter_rows(named=True)
    ]


def _repeats(earlier: StallWarning, later: StallWarning) -> bool:
    gap = earlier.place.seconds_until(later.place)
    in_step = gap is None or gap <= 2.5 * (later.threshold or 60)
    return in_step and bool(earlier.missing & later.missing or not earlier.missing or not later.missing)


def _across_process_sets(views: dict[int, Standoff]) -> Standoff:
    """Each set's first rank reports for it. A rank that is missing in one set may only be waiting in another."""
    reporter, view = next(iter(views.items()))
    followed = {reporter}
    while (inner := next((rank for rank in views if rank in view.absent and rank not in followed), None)) is not None:
        followed.add(inner)
        blocked = view.absent - views[inner].absent
        if blocked == view.absent:  # the two sets wait on each other
            theirs = tuple(replace(wait, ready=blocked) for wait in views[inner].waits)
            return replace(view, waits=view.waits + theirs)
        view = replace(view, waits=tuple(replace(wait, ready=blocked) for wait in views[inner].waits) + view.waits)
    return view
