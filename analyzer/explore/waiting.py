"""Who waits on whom, with ranks grouped by identical state."""

from collections import defaultdict

import polars as pl

from stallscope.analyzer.blame.nodes import Divergence
from stallscope.analyzer.diagnosis.judgement import Judged
from stallscope.analyzer.evidence import wait_graph
from stallscope.analyzer.evidence.model import Wait
from stallscope.analyzer.explore.model import Group, StalledTensor, Waiting, WaitsOn
from stallscope.analyzer.explore.rank_states import RankStates, label, named
from stallscope.analyzer.result import Verdict
from stallscope.analyzer.wording import rank_ranges

_MOST_GROUPS = 8
_MOST_TENSORS = 50
_MOST_NAMES = 6


def who_waits(job: Judged, found: RankStates, verdict: Verdict) -> Waiting | None:
    if not (waits := found.waits):
        return None
    hang, culprits = job.case.blame.hang, job.claim.ranks
    groups = _alike(found)
    links = [frozenset(link.ranks) for link in verdict.chain if link.ranks]
    if is_a_chain := len(groups) > _MOST_GROUPS and len(links) > 1:
        groups = {ranks: [wait for wait in waits if wait.ready & ranks] for ranks in links}
    ordered = sorted(groups.items(), key=lambda item: (not item[0] & culprits, bool(item[1])))
    shown = ordered[:_MOST_GROUPS]
    edges = {
        (waiter, awaited)
        for waiter, (_, own) in enumerate(shown)
        for awaited, (ranks, _) in enumerate(shown)
        if waiter != awaited and any(ranks & wait.missing for wait in own)
    }
    if heads := {number for number, (_, own) in enumerate(shown) if not own and not isinstance(hang, Divergence)}:
        edges = _towards(heads, edges, is_a_chain)
    return Waiting(
        has_cleared=hang is None,
        groups=tuple(_group(ranks, own, found) for ranks, own in shown),
        edges=tuple(WaitsOn(waiter, awaited, waiter in _reached(awaited, edges)) for waiter, awaited in sorted(edges)),
        ranks_left_out=len(named((wait_graph.waiting(waits) | wait_graph.heads(waits)).difference(*dict(shown)))),
        tensors=tuple(
            StalledTensor(
                label(wait.call),
                rank_ranges(named(wait.ready)),
                rank_ranges(wait.missing),
                job.output.evidence(wait.location),
            )
            for wait in waits[:_MOST_TENSORS]
        ),
        tensors_left_out=max(0, len(waits) - _MOST_TENSORS),
        list_is_cut=_is_cut(job, waits),
    )


def _group(ranks: frozenset[int], waits: list[Wait], found: RankStates) -> Group:
    names = dict.fromkeys(wait.call.name.partition(", called from")[0] or "a collective" for wait in waits)
    groups = dict.fromkeys(wait.call.group for wait in waits if wait.call.group)
    return Group(named(ranks), found.states.get(min(ranks)), tuple(names)[:_MOST_NAMES], tuple(groups)[:_MOST_NAMES])


def _is_cut(job: Judged, waits: list[Wait]) -> bool:
    """Whether a stall warning that is shown ends a list with `...`."""
    locations = {(wait.location.file, wait.location.line) for wait in waits}
    rows = job.output.tables["waits"].filter(pl.col("more").any().over("file", "rank", "warning"))
    return not locations.isdisjoint(rows.select("file", "line").iter_rows())


def by_rank(waits: list[Wait]) -> dict[int, tuple[int, ...]]:
    """The positions of each waiting rank's waits."""
    numbers: dict[frozenset[int], list[int]] = defaultdict(list)
    for number, wait in enumerate(waits):
        numbers[wait.ready].append(number)
    states: dict[int, tuple[int, ...]] = defaultdict(tuple)
    for ready, own in numbers.items():
        for rank in ready:
            states[rank] += tuple(own[:_MOST_NAMES])
    return dict(sorted(states.items()))


def _alike(found: RankStates) -> dict[frozenset[int], list[Wait]]:
    """The waits of each set of ranks that share them and a state. The largest set comes first."""
    groups: dict[tuple[object, tuple[int, ...]], list[int]] = defaultdict(list)
    for rank, numbers in (dict.fromkeys(wait_graph.heads(found.waits), ()) | by_rank(found.waits)).items():
        groups[found.states.get(rank), numbers].append(rank)
    largest_first = sorted(groups.items(), key=lambda item: -len(item[1]))
    return {frozenset(ranks): [found.waits[number] for number in numbers] for (_, numbers), ranks in largest_first}


def _towards(heads: set[int], edges: set[tuple[int, int]], is_a_chain: bool) -> set[tuple[int, int]]:
    """Ranks that wait for an absent one may look as if they also blocked each other. The verdict found no cycle."""
    if is_a_chain:  # its links are in order, and one arrow from each is enough
        return {(waiter, max(a for w, a in edges if w == waiter > a)) for waiter, awaited in edges if waiter > awaited}
    steps = dict.fromkeys(heads, 0)
    while further := {waiter for waiter, awaited in edges if awaited in steps} - steps.keys():
        steps |= dict.fromkeys(further, max(steps.values()) + 1)
    return {(w, a) for w, a in edges if w not in _reached(a, edges) or steps.get(a, 0) < steps.get(w, 1)}


def _reached(start: int, edges: set[tuple[int, int]]) -> set[int]:
    reached = {start}
    while further := {awaited for waiter, awaited in edges if waiter in reached} - reached:
        reached |= further
    return reached
