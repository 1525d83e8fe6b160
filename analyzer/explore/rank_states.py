"""Each rank's state, wait, error, stack and exit. The table, the chart and the graph of ranks all draw on this."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from msgspec import Struct
from msgspec.structs import replace

from stallscope.analyzer.blame.nodes import Absence, Death, Divergence, Error, Hang, Node
from stallscope.analyzer.diagnosis.judgement import Judged
from stallscope.analyzer.evidence import wait_graph
from stallscope.analyzer.evidence.model import Call, Exit, Failure, Strength, Wait
from stallscope.analyzer.explore.model import RankState
from stallscope.analyzer.records.frames import CallStack
from stallscope.analyzer.records.locations import Location
from stallscope.analyzer.result import Link, Verdict

UNKNOWN_RANK = -1  # stands for the processes whose ranks the input does not give
_IN_THE_CHAIN: dict[str, RankState] = {
    "failed": "failed",
    "killed": "killed",
    "left": "left",
    "absent": "missing",
    "diverged": "diverged",
    "skipped": "skipped",
}


class RankStates(Struct, frozen=True):
    ranks: frozenset[int]  # the job's, and those that only the verdict names
    states: dict[int, RankState]
    waits: list[Wait]
    failures: list[Failure]  # a line with no rank tag has the rank that it is known to be of
    stacks: dict[int, CallStack]
    exits: dict[int, Exit]


def read(job: Judged, verdict: Verdict) -> RankStates:
    ranks = job.roster.ranks.union(verdict.culprit_ranks, *(link.ranks for link in verdict.chain))
    failures = list(_with_their_ranks(job))
    raised = {each.rank: each.stack for each in reversed(failures) if each.stack}
    known = raised | {stack.rank: stack for stack in job.case.facts.stacks}
    stacks = {rank: stack for rank, stack in known.items() if rank is not None}
    waits = _waits(job, stacks)
    return RankStates(ranks, _states(job, verdict, waits, failures), waits, failures, stacks, _exits(job, ranks))


def named(ranks: Iterable[int]) -> tuple[int, ...]:
    return tuple(sorted(rank for rank in ranks if rank != UNKNOWN_RANK))


def label(call: Call) -> str:
    return (call.name or "a collective") + (f" in {call.group}" if call.group else "")


def waiting_state(job: Judged) -> RankState:
    """A rank that loses its peer fails at once, and does not wait."""
    hang = job.case.blame.hang
    return "disconnected" if hang and hang.waiting.peer_errors and not hang.waiting.stood_still else "waiting"


def _states(job: Judged, verdict: Verdict, waits: list[Wait], failures: list[Failure]) -> dict[int, RankState]:
    """The verdict's chain decides. A rank with no output is not missing unless the verdict's graph says so."""
    hang = job.case.blame.hang
    weakest_first: list[tuple[Iterable[int], RankState]] = [
        (hang.ranks if isinstance(hang, Absence) else (), "missing"),
        ((each.rank for each in failures if each.rank is not None and each.nature != "peer"), "failed"),
        (wait_graph.waiting(waits) if hang else (), waiting_state(job)),
        *((link.ranks, _state_in_the_chain(job, link)) for link in verdict.chain),
    ]
    return {rank: state for ranks, state in weakest_first for rank in ranks}


def _state_in_the_chain(job: Judged, link: Link) -> RankState:
    return _IN_THE_CHAIN.get(link.state) or waiting_state(job)


def _nodes(job: Judged) -> Iterator[tuple[Node, frozenset[int]]]:
    """Each with its ranks. A rule may have found the root's."""
    blame = job.case.blame
    if blame.root:
        yield blame.root, blame.root.ranks or job.claim.ranks
    yield from ((node, node.ranks) for node in (*blame.rivals, *blame.consequences))


def _with_their_ranks(job: Judged) -> Iterator[Failure]:
    """An untagged error is that of the rank that it is blamed on, or that a launcher names just above it."""
    owners = {
        failure.location: ranks
        for node, ranks in _nodes(job)
        if isinstance(node, Error) and not node.printers
        for failure in node.failures
        if not failure.event.ranks
    }
    untagged = [each for each in job.case.blame.failures if each.rank is None and each.nature != "peer"]
    for ended in job.case.facts.exits:
        if ended.event.is_about("torchrun.spawn-exit", "ray.failed-worker") and not ended.signal:
            below = next((each for each in untagged if ended.event.is_just_above(each.event)), None)
            owners |= {below.location: ended.ranks} if below else {}
    for failure in job.case.blame.failures:
        if failure.rank is None and (ranks := owners.get(failure.location)):
            yield from (replace(failure, event=failure.event.of(rank, failure.event.host)) for rank in sorted(ranks))
        else:
            yield failure


def _exits(job: Judged, ranks: frozenset[int]) -> dict[int, Exit]:
    """The first report on each. Where a launcher does not say which process died, the verdict may."""
    deaths = ((node.exits[0], own) for node, own in _nodes(job) if isinstance(node, Death) and node.exits)
    blamed = {rank: ended for ended, own in deaths if not ended.ranks for rank in own}
    return blamed | {rank: ended for ended in reversed(job.case.facts.exits) for rank in ended.ranks & ranks}


def _waits(job: Judged, stacks: dict[int, CallStack]) -> list[Wait]:
    """The verdict's graph, also for ranks that only a traceback, a stack or a dump shows to be waiting."""
    hang = job.case.blame.hang
    known = hang.waiting.waits if hang else job.case.reported.cleared_waits
    waits = _once_each(wait for wait in known if wait.ready)
    if isinstance(hang, Divergence) and hang.shown_by in ("calls", "stacks"):
        sides = [side for side in hang.sides if side.ranks]
        everyone = wait_graph.union(side.ranks for side in sides)
        waits = [
            *(Wait(s.calls[0], s.ranks, everyone - s.ranks, s.location, hang.source, hang.strength) for s in sides),
            *(replace(wait, ready=wait.ready - everyone) for wait in waits if wait.ready - everyone),
        ]
    awaited = _awaited(hang, job) if hang else frozenset()
    if hang:
        waits += _by_stacks(hang, stacks, hang.waiting.ranks - wait_graph.waiting(waits) - awaited)
    waits = [replace(wait, ready=wait.ready - awaited) for wait in waits if wait.ready - awaited]
    if not waits:
        unnamed = [wait for wait in known if wait.missing and not wait.ready]
        if hang and awaited and not unnamed:
            untagged = [each for each in hang.waiting.peer_errors if each.rank is None]
            stuck = [(each.stack.call, each.location) for each in untagged if each.stack and each.stack.waits_in]
            unnamed = [_in(call, (), location) for call, location in stuck[:1]]
        waits = _once_each(replace(wait, ready=frozenset([UNKNOWN_RANK])) for wait in unnamed)
    return [wait if wait.missing else replace(wait, missing=awaited) for wait in waits]


def _awaited(hang: Hang, job: Judged) -> frozenset[int]:
    """Where a source does not say whom it waits for."""
    if isinstance(hang, Absence):
        return hang.ranks
    is_explained = type(hang) is Hang and hang in job.case.blame.consequences
    return job.claim.ranks - hang.waiting.ranks if is_explained else frozenset()


def _by_stacks(hang: Hang, stacks: dict[int, CallStack], ranks: frozenset[int]) -> Iterator[Wait]:
    locations = {rank: stack.location for rank, stack in stacks.items()}
    locations |= {each.rank: each.location for each in reversed(hang.waiting.peer_errors) if each.rank is not None}
    by_call: dict[str | None, list[int]] = defaultdict(list)
    for rank in sorted(ranks.intersection(locations)):
        by_call[stacks[rank].call if rank in stacks else None].append(rank)
    return (_in(name, own, locations[own[0]]) for name, own in by_call.items())


def _in(call: str | None, ranks: Iterable[int], location: Location) -> Wait:
    return Wait(Call(call or ""), frozenset(ranks), frozenset(), location, "", Strength.INFERRED)


def _once_each(waits: Iterable[Wait]) -> list[Wait]:
    """Two sources can show one wait. A rank is in it if either says so."""
    merged: list[Wait] = []
    by_label: dict[str, list[int]] = defaultdict(list)
    for wait in waits:
        namesakes = by_label[label(wait.call)]
        # Groups of one kind have one name.
        same = (n for n in namesakes if not wait.call.group or merged[n].ready & wait.ready)
        if (number := next((n for n in same if merged[n].source != wait.source), None)) is None:
            namesakes.append(len(merged))
            merged.append(wait)
        else:
            ready = merged[number].ready | wait.ready
            merged[number] = replace(
                merged[number], ready=ready, missing=(merged[number].missing | wait.missing) - ready
            )
    return merged
