"""Who waits on whom, with ranks grouped by identical state."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

from stallscope.analyzer.blame.nodes import Absence
from stallscope.analyzer.diagnosis.judgement import Judged
from stallscope.analyzer.explore.model import Group, StackGroup, StalledTensor, Waiting, WaitsOn
from stallscope.analyzer.facts import standoff
from stallscope.analyzer.facts.model import CallStack, Wait
from stallscope.analyzer.wording import rank_ranges

_MOST_GROUPS = 8
_MOST_TENSORS = 50


def who_waits(job: Judged) -> Waiting | None:
    hang, culprits = job.case.blame.hang, job.claim.ranks
    waits = _once_each(hang.waiting.waits if hang else job.case.reported.cleared_waits)
    if isinstance(hang, Absence):  # where the source does not say whom it waits for
        waits = [wait if wait.missing else replace(wait, missing=hang.ranks) for wait in waits]
    if not waits:
        return None
    groups = sorted(_alike(waits).items(), key=lambda item: (not item[0] & culprits, bool(item[1]), -len(item[0])))
    shown = groups[:_MOST_GROUPS]
    edges = {
        (waiter, awaited)
        for waiter, (_, own) in enumerate(shown)
        for awaited, (ranks, _) in enumerate(shown)
        if waiter != awaited and any(ranks & wait.missing for wait in own)
    }
    return Waiting(
        has_cleared=hang is None,
        groups=tuple(Group(tuple(sorted(ranks)), tuple(map(_label, own[:6]))) for ranks, own in shown),
        edges=tuple(WaitsOn(waiter, awaited, waiter in _reached(awaited, edges)) for waiter, awaited in sorted(edges)),
        ranks_left_out=sum(len(ranks) for ranks, _ in groups[_MOST_GROUPS:]),
        tensors=tuple(
            StalledTensor(
                _label(wait), rank_ranges(wait.ready), rank_ranges(wait.missing), job.output.evidence(wait.place)
            )
            for wait in waits[:_MOST_TENSORS]
        ),
        tensors_left_out=max(0, len(waits) - _MOST_TENSORS),
    )


def _label(wait: Wait) -> str:
    return (wait.call.name or "a collective") + (f" in {wait.call.group}" if wait.call.group else "")


def _once_each(waits: Iterable[Wait]) -> list[Wait]:
    """Two sources can show one wait. A rank is in it if either says so."""
    merged: list[Wait] = []
    for wait in (wait for wait in waits if wait.ready):
        same = (n for n, known in enumerate(merged) if known.source != wait.source and _label(known) == _label(wait))
        if (number := next(same, None)) is None:
            merged.append(wait)
        else:
            ready = merged[number].ready | wait.ready
            merged[number] = replace(
                merged[number], ready=ready, missing=(merged[number].missing | wait.missing) - ready
            )
    return merged


def by_stack(job: Judged) -> tuple[StackGroup, ...]:
    groups: dict[tuple[str, bool], list[CallStack]] = defaultdict(list)
    for stack in job.case.facts.stacks:
        groups[stack.where, stack.waits_in is not None].append(stack)
    return tuple(
        StackGroup(
            where,
            "in a collective" if own[0].waits_in else (own[0].activity or "").replace("-", " "),
            len(own),
            tuple(sorted({stack.rank for stack in own if stack.rank is not None})),
            job.output.evidence(own[0].place),
        )
        for (where, _), own in sorted(groups.items(), key=lambda item: len(item[1]))[:_MOST_TENSORS]
    )


def _alike(waits: list[Wait]) -> dict[frozenset[int], list[Wait]]:
    waiting, absent = standoff.waiting(waits), standoff.heads(waits)
    states: dict[int, list[int]] = {rank: [] for rank in sorted(waiting | absent)}
    for number, ready in enumerate(dict.fromkeys(wait.ready for wait in waits)):
        for rank in ready:
            states[rank].append(number)
    groups: dict[tuple[int, ...], list[int]] = defaultdict(list)
    for rank, state in states.items():
        groups[tuple(state)].append(rank)
    if len(groups) > _MOST_GROUPS and absent:  # by how many steps they are from an absent rank
        layers, reached = [absent], absent
        while nearer := standoff.waiting(wait for wait in waits if wait.missing & reached) - reached:
            layers.append(nearer)
            reached |= nearer
        layers += [waiting - reached] * bool(waiting - reached)
        return {layer: [wait for wait in waits if wait.ready & layer] for layer in layers}
    return {frozenset(ranks): [wait for wait in waits if ranks[0] in wait.ready] for ranks in groups.values()}


def _reached(start: int, edges: set[tuple[int, int]]) -> set[int]:
    reached = {start}
    while further := {awaited for waiter, awaited in edges if waiter in reached} - reached:
        reached |= further
    return reached
