"""Where each rank stood at the end: its state, its wait, its stack, its error and its exit."""

import dataclasses
from collections import defaultdict
from collections.abc import Container, Iterator

from msgspec.structs import replace

from stallscope.analyzer.blame.nodes import Death, Error
from stallscope.analyzer.diagnosis.judgement import Judged
from stallscope.analyzer.evidence.model import Exit, Failure, Wait
from stallscope.analyzer.explore import dumps, waiting
from stallscope.analyzer.explore.model import Ending, RankState, Standing
from stallscope.analyzer.explore.rank_states import UNKNOWN_RANK, RankStates, label, waiting_state
from stallscope.analyzer.records.frames import CallStack
from stallscope.analyzer.records.locations import Location
from stallscope.analyzer.result import Evidence, Verdict


def of_ranks(job: Judged, found: RankStates, verdict: Verdict) -> tuple[Standing, ...]:
    """The culprits first, then the suspects, and then the rarest. Processes of unknown rank come last."""
    waits = found.waits if job.case.blame.hang else []
    numbers, unnamed = waiting.by_rank(waits), tuple(_of_unknown_ranks(job, found))
    stacks = (_in_dumps(job, numbers) if found.states else {}) | found.stacks
    if not (found.states or stacks or found.exits):
        return unnamed
    errors = {each.rank: each for each in reversed(found.failures) if each.nature != "peer"}
    leads = [verdict.culprit_ranks, *(suspect.ranks for suspect in verdict.suspects)]
    places = dict.fromkeys(found.ranks, len(leads)) | {rank: n for n, ranks in enumerate(leads) for rank in ranks}
    alike: dict[object, list[int]] = defaultdict(list)
    for rank in sorted(found.ranks):
        call = waits[numbers[rank][0]].call if rank in numbers else None
        # Groups of one kind are at different positions.
        wait = call and (call.group, call.op if call.group else call.name)
        where = stacks[rank].where if rank in stacks else None
        error = errors[rank].signature if rank in errors else None
        ended = None if rank in found.states else found.exits.get(rank)  # then nothing else tells the odd rank
        alike[places[rank], found.states.get(rank), wait, where, error, ended and _how(ended)].append(rank)
    rows = []
    for ranks in sorted(alike.values(), key=lambda ranks: (places[ranks[0]], len(ranks))):
        own = [waits[number] for number in sorted({number for rank in ranks for number in numbers.get(rank, ())})]
        calls, cited = _waits(job, own)
        rows.append(
            Standing(
                tuple(ranks),
                len(ranks),
                found.states.get(ranks[0]),
                calls,
                cited,
                *_stack(job, stacks.get(ranks[0])),
                _error(job, errors.get(ranks[0])),
                tuple(_endings(job, ranks, found.exits)),
            )
        )
    return (*rows, *unnamed)


def _in_dumps(job: Judged, waiters: Container[int]) -> dict[int, CallStack]:
    """The Flight Recorder has the line of each call: of the one that a rank waits in, or else of its last."""
    if not job.output.has_dumps:
        return {}
    rows = dumps.current_calls(job.output.run).drop_nulls("frame").select("file", "rank", "frame").iter_rows()
    return {
        rank: CallStack(rank, None, None, frame, Location(file, None, frame), None, frame, None, note)
        for file, rank, frame in rows
        for note in [None if rank in waiters else "its last collective"]
    }


def _stack(job: Judged, stack: CallStack | None) -> tuple[str | None, str | None, Evidence | None]:
    if stack is None:
        return None, None, None
    return stack.where, stack.activity and stack.activity.replace("-", " "), job.output.evidence(stack.location)


def _waits(job: Judged, waits: list[Wait]) -> tuple[tuple[str, ...], Evidence | None]:
    names = tuple(dict.fromkeys(label(wait.call).partition(", called from")[0] for wait in waits))
    return names[:2], job.output.evidence(waits[0].location) if waits else None


def _error(job: Judged, failure: Failure | None) -> Evidence | None:
    if failure is None or failure.nature == "peer":
        return None
    return job.output.evidence(replace(failure.location, quote=failure.event.text or failure.location.quote))


def _how(ended: Exit) -> tuple[int | None, int | None, bool]:
    return ended.signal, ended.status, ended.is_cleanup


def _endings(job: Judged, ranks: list[int], exits: dict[int, Exit]) -> Iterator[Ending]:
    alike: dict[tuple[int | None, int | None, bool], list[int]] = defaultdict(list)
    for rank in filter(exits.__contains__, ranks):
        alike[_how(exits[rank])].append(rank)
    return (Ending(tuple(own), *how, job.output.evidence(exits[own[0]].location)) for how, own in alike.items())


def _of_unknown_ranks(job: Judged, found: RankStates) -> list[Standing]:
    """What no rank can be given: stacks and errors, a wait, and the launcher's report of an exit."""
    waits = [wait for wait in found.waits if UNKNOWN_RANK in wait.ready and job.case.blame.hang]
    rows = list(_of_collected_stacks(job)) or list(_of_untagged_errors(job, found))
    if waits:
        calls, wait = _waits(job, waits)
        same = [row for row in rows if row.state == found.states[UNKNOWN_RANK]]
        stack = (same[0].where, same[0].activity, same[0].stack) if len(same) == 1 else (None, None, None)
        rows = [row for row in rows if [row] != same]
        rows.append(Standing((), 0, found.states[UNKNOWN_RANK], calls, wait, *stack, None, ()))
    root = job.case.blame.root
    reports = root.exits if isinstance(root, Death) and root.exits else job.case.facts.exits
    ended = next((each for each in reports if each.signal or each.status), None)
    if ended and not found.exits and isinstance(root, Death | Error):
        state: RankState | None = None if not isinstance(root, Death) else "killed" if root.how == "kill" else "failed"
        ending = Ending((), *_how(ended), job.output.evidence(ended.location))
        if ended.status and [row.state for row in rows] == ["failed"] and not found.states:
            rows = [dataclasses.replace(rows[0], endings=(ending,))]
        else:
            rows.append(Standing((), 0, state, (), None, None, None, None, None, (ending,)))
    return rows


def _of_collected_stacks(job: Judged) -> Iterator[Standing]:
    alike: dict[str, list[CallStack]] = defaultdict(list)
    for stack in (stack for stack in job.case.facts.stacks if stack.rank is None):
        alike[stack.where].append(stack)
    for own in sorted(alike.values(), key=len):
        calls = (own[0].call or "a collective",) if own[0].waits_in else ()
        yield Standing((), len(own), "waiting" if calls else None, calls, None, *_stack(job, own[0]), None, ())


def _of_untagged_errors(job: Judged, found: RankStates) -> Iterator[Standing]:
    """Their number is unknown, since one process can print its error twice, and a launcher can repeat it."""
    seen = {each.signature for each in found.failures if each.rank is not None}
    firsts: dict[tuple[bool, str], Failure] = {}
    for failure in found.failures:
        if failure.rank is not None or (stack := failure.stack) is None or failure.signature in seen:
            continue
        if failure.nature != "peer" or stack.is_users or stack.waits_in:  # otherwise it is the launcher's
            firsts.setdefault((failure.nature == "peer", stack.where), failure)
    for (is_about_a_peer, _), failure in sorted(firsts.items(), key=lambda item: item[0][0]):
        stack, state = failure.stack, waiting_state(job) if is_about_a_peer else "failed"
        calls = (stack.call or "a collective",) if is_about_a_peer and stack and stack.waits_in else ()
        yield Standing((), 0, state, calls, None, *_stack(job, stack), _error(job, failure), ())
