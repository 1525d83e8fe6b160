"""What the collector saw a rank wait for: the holder of a file lock, a child, or the peer of a send or a receive."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from stallscope.analyzer import wording
from stallscope.analyzer.evidence.common import Facts
from stallscope.analyzer.evidence.model import Anomaly, Blocker, Call, Observation, Reported, Strength, Wait
from stallscope.analyzer.records import blockers
from stallscope.analyzer.records.events import Event
from stallscope.analyzer.records.frames import CallStack
from stallscope.analyzer.records.locations import Cited
from stallscope.analyzer.records.output import Output

_SOURCE = "collector"
_RELEASE = (
    "Release the lock before any call that waits for other ranks, and find out why the process that holds it is stuck."
)


def read(output: Output, facts: Facts, reported: Reported) -> None:
    stacks = {stack.rank: stack for stack in facts.stacks if stack.rank is not None}
    _read_locks(output, stacks, reported)
    _read_peers(output.events.about("awaited-peer"), stacks, reported)
    reported.blockers += _children(output.events.about("child"), stacks)


def _read_locks(output: Output, stacks: Mapping[int, CallStack], reported: Reported) -> None:
    """The locks are listed once, so a rank waits for one only if its stack stands still or the job is known to hang."""
    held = {(event.host, event.detail): event for event in output.events.about("lock-held")}
    hangs, waiters = bool(output.events.about("no-progress")), defaultdict[Event, set[int]](set)
    for event in output.events.about("lock-awaited"):
        user, holding = blockers.lock_user(event), held.get((event.host, event.detail))
        holder = blockers.lock_user(holding) if holding else None
        if user.rank is not None and holding and holder and holder.rank not in (None, user.rank):
            if hangs or (user.rank in stacks and stacks[user.rank].is_still):
                waiters[holding].add(user.rank)
        elif (rank := user.started_by if user.rank is None else user.rank) is not None:
            who = f"Rank {rank}" if user.rank is not None else f"A child of rank {rank}"
            what = f"{who} waited for a lock on {event.detail}, held by {holder.name if holder else 'another host'}."
            step = "Find out why the process that holds the lock is stuck. If it is left from an earlier run, end it."
            reported.blockers.append(Blocker(rank, what, Cited(event.location, "the lock"), step))
    for rank, holding in _polled(list(held.values()), stacks) if hangs else ():
        waiters[holding].add(rank)
    for holding, own in waiters.items():
        _add_holder(holding, frozenset(own), stacks, reported)


def _polled(held: list[Event], stacks: Mapping[int, CallStack]) -> Iterator[tuple[int, Event]]:
    """The `filelock` package tries again and again, so the kernel lists no waiter. It takes a host with one lock."""
    by_host = defaultdict(list)
    for event in held:
        by_host[event.host].append(event)
    for rank, stack in stacks.items():
        own = by_host[stack.host]
        polls = stack.activity == "lock" and any("filelock/" in frame for frame in stack.frames)
        if polls and len(own) == 1 and blockers.lock_user(own[0]).rank not in (None, rank):
            yield rank, own[0]


def _add_holder(holding: Event, waiters: frozenset[int], stacks: Mapping[int, CallStack], reported: Reported) -> None:
    if (rank := blockers.lock_user(holding).rank) is None:
        return
    holder, stack = frozenset([rank]), stacks.get(rank)
    what = f"held a lock on {holding.detail}, for which {wording.name_ranks(waiters)} waited"
    evidence = [Cited(holding.location, "the lock")]
    if stack:
        what += f", while it was in {stack.where}"
        evidence.append(Cited(stack.location, "its stack"))
    reported.waits.append(Wait(Call(""), waiters, holder, holding.location, _SOURCE, Strength.RECORDED))
    reported.observations.append(
        Observation("held-lock", holder, what, tuple(evidence), Strength.RECORDED, advice=(_RELEASE,), action="fix-job")
    )


def _read_peers(events: list[Event], stacks: Mapping[int, CallStack], reported: Reported) -> None:
    """A peer that waits too may be as innocent, so only one that is in no collective is taken to be late."""
    standing = {
        event.rank: event
        for event in events
        if event.rank is not None and event.rank in stacks and stacks[event.rank].is_still
    }
    unanswered = []
    for rank, event in standing.items():
        peer = event.size or 0
        call = f"{event.code} {'to' if event.code == 'send' else 'from'} rank {peer}"
        if peer in standing or (peer in stacks and not stacks[peer].waits_in):
            between = Call(call, event.code or "", purpose="between-two")
            reported.waits.append(
                Wait(between, frozenset([rank]), frozenset([peer]), event.location, _SOURCE, Strength.RECORDED)
            )
        unanswered.append(f"rank {rank} in a {call}")
    if unanswered:
        what = f"Sends and receives that had not ended: {wording.some_of(unanswered)}."
        cited = tuple(Cited(event.location) for event in list(standing.values())[:2])
        reported.anomalies.append(Anomaly(None, "open-transfers", what, cited, frozenset(standing)))


def _children(events: list[Event], stacks: Mapping[int, CallStack]) -> Iterator[Blocker]:
    """Of each rank that waits for data or for another process, the first child that has something to do."""
    seen = set()
    for event in events:
        rank = min(event.ranks, default=-1)
        if rank in seen or not (stack := stacks.get(rank)):
            continue
        runs_a_program = any(frame.endswith("subprocess.py") for frame in stack.frames[:3])
        has_workers = stack.activity == "data-loading" or any("multiprocessing/" in each for each in stack.frames[:5])
        child = f"Pid {event.size} ({event.detail}), which rank {rank} started,"
        if (where := blockers.own_line(event)) and (runs_a_program or has_workers):
            what, step = f"{child} was in {where}.", f"Find out what blocks in {where}."
        elif event.code in ("T", "D") and (runs_a_program or has_workers):
            state = "had been stopped" if event.code == "T" else "was blocked in the kernel"
            what, step = f"{child} {state}.", "Find out what stopped that process, or which device it waits for."
        elif runs_a_program and not blockers.has_frames(event):
            what, step = (
                f"{child} had not ended.",
                "Find out why that program does not end, and give the call a timeout.",
            )
        else:
            continue
        seen.add(rank)
        yield Blocker(rank, what, Cited(event.location, "its child"), step)
