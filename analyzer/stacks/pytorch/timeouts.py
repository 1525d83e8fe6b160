"""Who waits on whom by the watchdog's timeouts. Those that report one arrived; the suspect is the silent one."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace

import polars as pl

from stallscope.analyzer.blame.standoff import Call, Standoff
from stallscope.analyzer.printed.places import Place
from stallscope.analyzer.stacks.pytorch.waits import WORLD, Issued, call_of, conflict, is_symmetric, opposed, wait_in


@dataclass(frozen=True)
class Witnesses:
    """What the rest of the input says about ranks that report no timeout."""

    ranks: frozenset[int]
    size_is_known: bool
    troubled: frozenset[int]  # they aborted, or complained in other words
    heard: frozenset[int]  # their output is in the input, or their launcher saw them alive
    lines_are_merged: bool


class Timeouts:
    def __init__(self, rows: pl.DataFrame) -> None:
        """`rows` are those of the calls table that come from a log."""
        pending = rows.filter(pl.col("state") == "pending")
        if pending.is_empty():
            pending = rows.filter(pl.col("state") == "busy")
        # Without a name, the group is the world unless someone's two numbers differ, or two ranks have one number.
        unnamed = pending.filter(pl.col("group").is_null())
        is_world = unnamed.select(
            (pl.col("rank") == pl.col("group_rank")).all()
            & pl.struct("rank", "host", "group_rank", "file").is_unique().all()
        ).item()
        self._unnamed = WORLD if is_world else "?"
        self.waiting = list(self._issued(pending))
        self._idle, self._busy = (list(self._issued(rows.filter(pl.col("state") == each))) for each in ("idle", "busy"))
        self.first = Place.of(pending.row(0, named=True)) if pending.height else None
        self.seconds: float | None = pending.select(pl.col("waited").max()).item()
        self.ranks = frozenset(each.rank for each in (*self.waiting, *self._idle, *self._busy))
        self._has_nameless = len(self.waiting) < pending.height

    def _issued(self, rows: pl.DataFrame) -> Iterator[Issued]:
        for row in rows.iter_rows(named=True):
            group = row["group"] or self._unnamed
            rank = row["group_rank"] if group == WORLD else row["rank"]
            if rank is not None:
                yield Issued(rank, call_of(row, group), Place.of(row))

    def standoff(self, witnesses: Witnesses) -> Standoff | None:
        first: dict[tuple[str, int], Issued] = {}
        for each in self.waiting:
            first.setdefault((each.call.group, each.rank), each)
        if not first:
            return None
        by_call: dict[Call, list[Issued]] = defaultdict(list)
        for each in first.values():
            by_call[replace(each.call, sizes="")].append(each)
        waiting = frozenset(rank for _, rank in first)
        is_whole = witnesses.size_is_known and waiting == witnesses.ranks
        if disagreement := conflict(first.values(), is_whole):
            return disagreement
        absent, is_affirmed = self._absent(waiting, by_call, witnesses)
        if not absent and (drifted := _out_of_step(by_call)):
            return drifted
        # Which ranks a subgroup has is not printed, so a wait is shown only as one for the absent.
        waits = tuple(wait_in(own, absent.union(each.rank for each in own)) for own in by_call.values())
        return Standoff(waiting | absent, waits, is_whole or (is_affirmed and witnesses.size_is_known))

    def _absent(
        self, waiting: frozenset[int], by_call: dict[Call, list[Issued]], witnesses: Witnesses
    ) -> tuple[frozenset[int], bool]:
        """And whether there is more than silence to say so."""
        # A dump signal gives the counts of the world group only.
        position = min((call.sequence or 0 for call in by_call if call.group == WORLD), default=0)
        in_world_only = all(call.group == WORLD for call in by_call)
        behind = frozenset(each.rank for each in self._idle if (each.call.sequence or 0) < position) - waiting
        if behind and (in_world_only or 4 * len(behind) <= len(waiting)):
            return behind, in_world_only
        arrived = {each.rank for each in self._busy} | {each.rank for each in self._idle if in_world_only}
        silent = witnesses.ranks - waiting - arrived - witnesses.troubled
        if witnesses.lines_are_merged or self._has_nameless:
            return frozenset(), False
        # The first timeout ends the job, so with few reports the others may only have had no time for theirs.
        is_lone = len(silent) == 1 and (len(waiting) > 2 or (witnesses.size_is_known and len(witnesses.ranks) <= 3))
        has_own_files = len({each.place.file for each in self.waiting}) == len(waiting) > 1
        is_heard = silent <= witnesses.heard
        if (is_lone and (is_heard or not has_own_files)) or (is_heard and 4 * len(silent) <= len(waiting)):
            return silent, is_lone and is_heard and len(waiting) > 2 and not witnesses.troubled - waiting
        return frozenset(), False


def _out_of_step(by_call: dict[Call, list[Issued]]) -> Standoff | None:
    """Ranks of one group that wait at different positions, in collectives that nobody can finish early."""
    by_group: dict[str, list[Call]] = defaultdict(list)
    for call in by_call:
        by_group[call.group].append(call)
    for group, calls in by_group.items():
        if len(calls) > 1 and not group.startswith("?") and all(map(is_symmetric, calls)):
            return opposed((by_call[call] for call in calls), is_whole=False)
    return None
