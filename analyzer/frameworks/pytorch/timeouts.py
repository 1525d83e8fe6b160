"""The watchdog's timeouts. A rank that reports one had arrived; whom it waited for is seldom printed."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import chain

import polars as pl
from msgspec.structs import replace

from stallscope.analyzer.evidence import wait_graph
from stallscope.analyzer.evidence.common import Facts
from stallscope.analyzer.evidence.model import Call, Issued, Reported, Stall, Strength, Wait
from stallscope.analyzer.frameworks.pytorch.calls import call_of, is_symmetric, number_of, wait_in
from stallscope.analyzer.identity.roster import Roster
from stallscope.analyzer.identity.torchrun import WORLD
from stallscope.analyzer.records import fields
from stallscope.analyzer.records.locations import Location, locations_in
from stallscope.analyzer.records.output import Output

_SOURCE = "watchdog"
_CALL = ("group", "sequence", "op", "sizes")


def read(output: Output, facts: Facts, reported: Reported) -> None:
    rows, roster = output.tables["calls"], facts.roster
    pending, busy, idle = (rows.filter(state=state) for state in ("pending", "busy", "idle"))
    if (pending := pending if pending.height else busy).is_empty():
        return
    first = Location.of(pending.row(0, named=True))
    if output.progress.went_on_after(first) and not facts.ending.has_failed:
        return
    reported.stalls.append(Stall(first, _SOURCE, pending.select(pl.col("waited").max()).item(), is_lasting=True))
    names = fields.group_names(chain((event.text for event in output.events.all), rows["quote"]))
    named = pending.drop_nulls("rank").unique(["group", "rank"], keep="first", maintain_order=True)
    callers = frozenset(named["rank"])
    is_whole = roster.world_size is not None and callers == roster.ranks
    by_call: dict[tuple[str, Call], list[Issued]] = defaultdict(list)
    kinds = {}  # thousands of ranks wait in a few calls
    for row in named.select(_CALL).unique(maintain_order=True).iter_rows(named=True):
        call = call_of(row, names.get(row["group"]))
        kinds[tuple(row.values())] = call, by_call[row["group"], replace(call, sizes="")]
    for kind, rank, location in zip(named.select(_CALL).iter_rows(), named["rank"], locations_in(named), strict=True):
        call, own = kinds[kind]
        own.append(Issued(call, frozenset([rank]), location, _SOURCE, is_whole=is_whole))
        reported.calls.append(own[-1])
    behind = _behind(idle, [call for _, call in by_call], roster) - callers
    members = _members(named, names, roster)
    for (group, call), own in by_call.items():
        ready = wait_graph.union(each.ranks for each in own)
        others = [c for g, c in by_call if g == group] if len(by_call) > 1 and group == WORLD else [call]
        if behind and group == WORLD:
            reported.waits.append(wait_in(own, behind, Strength.RECORDED, roster.world_size is not None))
        elif group in members:
            reported.waits.append(wait_in(own, members[group] - ready, Strength.INFERRED))
        else:  # ranks at different positions block each other, if none of these calls lets one run ahead
            out_of_step = len(others) > 1 and all(map(is_symmetric, others))
            elsewhere = frozenset(named.filter(group=group)["rank"]) - ready if out_of_step else ()
            reported.waits.append(wait_in(own, frozenset(elsewhere), Strength.INFERRED, is_whole))
    reported.waits += _without_a_call(
        pending, busy, idle if all(group == WORLD for group, _ in by_call) else None, behind
    )


def _behind(idle: pl.DataFrame, calls: list[Call], roster: Roster) -> frozenset[int]:
    """A dump signal gives the counts of the world group only, so a rank that waits in another looks idle too."""
    position = min((number_of(call) for call in calls if call.group is None), default=0)
    behind = frozenset(idle.filter(pl.col("sequence").fill_null(0) < position)["rank"].drop_nulls())
    return behind if all(call.group is None for call in calls) or roster.are_few(behind) else frozenset()


def _without_a_call(
    pending: pl.DataFrame, busy: pl.DataFrame, idle: pl.DataFrame | None, behind: frozenset[int]
) -> Iterator[Wait]:
    """Reports that lost their rank, and ranks whose dump signal shows that they had arrived."""
    for row in pending.filter(pl.col("rank").is_null()).head(1).rows(named=True):
        yield Wait(call_of(row, None), frozenset(), frozenset(), Location.of(row), _SOURCE, Strength.INFERRED)
    told = (busy if idle is None else pl.concat([busy, idle])).drop_nulls("rank")
    if arrived := frozenset(told["rank"]) - behind - frozenset(pending["rank"]):
        location = Location.of(told.row(0, named=True))
        yield Wait(Call("a collective"), arrived, frozenset(), location, _SOURCE, Strength.INFERRED, is_assumed=True)


def _members(rows: pl.DataFrame, names: Mapping[str, str], roster: Roster) -> dict[str, frozenset[int]]:
    """A subgroup's ranks are not printed. They are evenly spaced, and like groups share a size that divides the job."""
    slots: dict[str, dict[int, int]] = defaultdict(dict)
    in_subgroups = rows.filter(pl.col("group") != WORLD, ~pl.col("group").str.starts_with("?"))
    for group, slot, rank in in_subgroups.select("group", "group_rank", "rank").drop_nulls().iter_rows():
        slots[group][slot] = rank
    strides = {group: _stride(own) for group, own in slots.items()}
    by_name: dict[str, set[int | None]] = defaultdict(set)
    for group, stride in strides.items():
        by_name[names.get(group, group)] |= {stride} - {None}
    kinds, sizes = {}, defaultdict[tuple[str, int], int](int)
    for group, own in slots.items():
        alike = by_name[name := names.get(group, group)]
        if stride := strides[group] or (next(iter(alike)) if len(alike) == len(own) == 1 else None):
            kinds[group] = name, stride
            sizes[name, stride] = max(sizes[name, stride], max(own) + 1)
    members, world = {}, len(roster.ranks)
    for group, kind in kinds.items():
        slot, rank = next(iter(slots[group].items()))
        size = next((size for size in range(sizes[kind], 2 * sizes[kind]) if world % size == 0), sizes[kind])
        members[group] = frozenset(rank + (each - slot) * kind[1] for each in range(size)) & roster.ranks
    return members


def _stride(ranks_by_slot: Mapping[int, int]) -> int | None:
    (low, first), *others = sorted(ranks_by_slot.items())
    strides = {(rank - first) / (slot - low) for slot, rank in others}
    return int(stride) if len(strides) == 1 and (stride := min(strides)).is_integer() and stride > 0 else None
