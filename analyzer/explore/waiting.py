"""Who waits on whom, with ranks grouped by identical state."""

from collections import defaultdict

from stallscope.analyzer.blame.standoff import Standoff, Wait
from stallscope.analyzer.explore.model import Group, StackGroup, StalledTensor, Waiting, WaitsOn
from stallscope.analyzer.facts.job import Job
from stallscope.analyzer.facts.stack_groups import Stack
from stallscope.analyzer.wording import rank_ranges

_MOST_GROUPS = 8
_MOST_TENSORS = 50


def who_waits(job: Job, culprits: frozenset[int]) -> Waiting | None:
    standoff = job.hang.standoff if job.hang else job.warnings.standoff()
    if standoff is None:
        return None
    groups = sorted(_alike(standoff).items(), key=lambda item: (not item[0] & culprits, bool(item[1]), -len(item[0])))
    shown = groups[:_MOST_GROUPS]
    edges = {
        (waiter, awaited)
        for waiter, (_, waits) in enumerate(shown)
        for awaited, (ranks, _) in enumerate(shown)
        if waiter != awaited and any(ranks & standoff.missing_from(wait) for wait in waits)
    }
    return Waiting(
        has_cleared=job.hang is None,
        groups=tuple(Group(tuple(sorted(ranks)), tuple(w.tensor for w in waits[:6])) for ranks, waits in shown),
        edges=tuple(WaitsOn(waiter, awaited, waiter in _reached(awaited, edges)) for waiter, awaited in sorted(edges)),
        ranks_left_out=sum(len(ranks) for ranks, _ in groups[_MOST_GROUPS:]),
        tensors=tuple(
            StalledTensor(w.tensor, rank_ranges(w.ready), rank_ranges(standoff.missing_from(w)), job.evidence(w.place))
            for w in standoff.waits[:_MOST_TENSORS]
        ),
        tensors_left_out=max(0, len(standoff.waits) - _MOST_TENSORS),
    )


def by_stack(job: Job) -> tuple[StackGroup, ...]:
    groups: dict[tuple[str, bool], list[Stack]] = defaultdict(list)
    for stack in job.stacks:
        groups[stack.where, stack.is_waiting].append(stack)
    return tuple(
        StackGroup(
            where,
            "in a collective" if own[0].is_waiting else (own[0].activity or "").replace("-", " "),
            len(own),
            tuple(sorted({stack.rank for stack in own if stack.rank is not None})),
            job.evidence(own[0].place),
        )
        for (where, _), own in sorted(groups.items(), key=lambda item: len(item[1]))[:_MOST_TENSORS]
    )


def _alike(standoff: Standoff) -> dict[frozenset[int], list[Wait]]:
    ready_sets = list(dict.fromkeys(wait.ready for wait in standoff.waits))
    states: dict[int, list[int]] = {
        rank: []
        for rank in sorted(
            standoff.waiting | standoff.absent | (standoff.ranks if standoff.waits[0].members is None else set())
        )
    }
    for number, ready in enumerate(ready_sets):
        for rank in ready & states.keys():
            states[rank].append(number)
    groups: dict[tuple[int, ...], list[int]] = defaultdict(list)
    for rank, state in states.items():
        groups[tuple(state)].append(rank)
    if len(groups) > _MOST_GROUPS and standoff.absent:  # by how many steps they are from an absent rank
        layers, reached = [standoff.absent], standoff.absent
        while (
            nearer := frozenset().union(*(w.ready for w in standoff.waits if standoff.missing_from(w) & reached))
            - reached
        ):
            layers.append(nearer)
            reached |= nearer
        layers += [standoff.waiting - reached] * bool(standoff.waiting - reached)
        return {layer: [wait for wait in standoff.waits if wait.ready & layer] for layer in layers}
    return {frozenset(ranks): [w for w in standoff.waits if ranks[0] in w.ready] for ranks in groups.values()}


def _reached(start: int, edges: set[tuple[int, int]]) -> set[int]:
    reached = {start}
    while further := {awaited for waiter, awaited in edges if waiter in reached} - reached:
        reached |= further
    return reached
