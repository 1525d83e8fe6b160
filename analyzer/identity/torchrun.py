"""Global ranks in a PyTorch job, whose lines also hold local ranks, ranks in a group, and the numbers of tasks."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator

import polars as pl
from msgspec.structs import replace

from stallscope.analyzer.catalogue import checked
from stallscope.analyzer.records import fields
from stallscope.analyzer.records.events import Event, Events, about
from stallscope.analyzer.records.locations import short_host

WORLD = "0"  # the name of PyTorch's default group
FIRST_FAILURE, ENTRY, ENTRY_RANK = checked("launchers.torchrun-exit", "torchrun.entry-exit", "torchrun.entry-rank")
_NUMBER_TASKS = checked("launchers.srun-exit", "launchers.mpirun-signal", "launchers.first-exit", "memory.srun")
_ENTRY_HOST, _SPAWN_EXIT = checked("torchrun.entry-host", "torchrun.spawn-exit")
_LINES_IN_AN_ENTRY = 3
_MOST_ON_A_NODE = 8


def with_workers_named(events: list[Event]) -> list[Event]:
    """One exit for each entry of torchrun's failure table, with its local rank as `size`."""
    if not any(event.message.id.startswith("torchrun.") or event.message.id == FIRST_FAILURE for event in events):
        return events
    joined = list(_with_whole_entries(events))
    entries = [event for event in joined if event.message.id == ENTRY]
    # In containers pids repeat, and then one alone names no worker.
    sharing = Counter((entry.location.file, entry.pid) for entry in entries)
    by_pid = {
        (entry.location.file, entry.pid): entry for entry in entries if sharing[entry.location.file, entry.pid] == 1
    }
    has_own_launcher = any(not e.is_about(*_NUMBER_TASKS) for e in about(joined, "exit", "stopping-worker"))

    is_one_node = _may_be_one_node(events)

    def named(event: Event) -> Event:
        if event.message.id == _SPAWN_EXIT and event.size is not None:
            ranks = frozenset([event.size] if is_one_node else [])
            return replace(event, ranks=ranks, code=event.code or "1")  # that of an exception
        if event.message.id == FIRST_FAILURE and (entry := by_pid.get((event.location.file, event.pid))):
            return replace(event, ranks=entry.ranks, host=entry.host, rank=None)
        # srun and mpirun started one launcher on each node, and their numbers are not ranks.
        return replace(event, ranks=frozenset()) if has_own_launcher and event.message.id in _NUMBER_TASKS else event

    return list(map(named, joined))


def _with_whole_entries(events: list[Event]) -> Iterator[Event]:
    """An exit takes its rank and host from the lines just above, unless two nodes' tables are mixed there."""
    above: list[Event] = []
    entry: Event | None = None  # whose traceback follows

    def only_one(message: str, below: Event) -> Event | None:
        near = [each for each in above if each.message.id == message and each.is_just_above(below, _LINES_IN_AN_ENTRY)]
        return near[0] if len(near) == 1 else None

    for event in events:
        if event.message.id in (_ENTRY_HOST, ENTRY_RANK):
            above.append(event)
            entry = None
        elif (
            entry
            and event.is_about("traceback")
            and not entry.is_just_above(event, _LINES_IN_AN_ENTRY)
            and not entry.is_raised
        ):
            entry = None
        elif entry and entry.location.file == event.location.file and event.is_about("traceback"):
            entry = replace(entry, is_raised=True)
        elif (
            entry
            and entry.is_raised
            and entry.is_just_above(event)
            and event.role != "stop"
            and not event.is_about("exit")
        ):
            event = replace(event, rank=min(entry.ranks), host=entry.host, is_uncaught=event.is_raised)
        elif event.message.id == ENTRY:
            if numbered := only_one(ENTRY_RANK, event):
                name = short_host(host.detail) if (host := only_one(_ENTRY_HOST, numbered)) else None
                name = None if name == "localhost" else name
                event = replace(event, ranks=numbered.ranks, size=numbered.size, host=name, rank=None)
            above.clear()
            entry = event if event.ranks else None
        yield event


def _may_be_one_node(events: list[Event]) -> bool:
    """There a spawned worker's index is its rank. Another node's ranks begin higher."""
    lowest = min((event.rank for event in events if event.rank is not None), default=0)
    sizes = (event.size or 0 for event in about(events, "world-size", "claimed-size", "init"))
    return lowest <= 1 and max(sizes, default=0) <= _MOST_ON_A_NODE and len({e.host for e in events if e.host}) <= 1


def launched_size(command: Event) -> int | None:
    nodes, workers = fields.launch_shape(command)
    return nodes * workers if nodes and workers else None


def without_task_numbers(events: list[Event], communicators: pl.DataFrame) -> list[Event]:
    """srun's tasks are no ranks if NCCL has one of those ranks on another host."""
    widest = communicators.filter(pl.col("size") == pl.col("size").max())
    world = widest.filter(pl.col("host").n_unique().over("comm_rank") == 1)
    hosts = {rank: short_host(host) for rank, host in world.select("comm_rank", "host").drop_nulls().iter_rows()}
    exits = about(events, "launchers.srun-exit")
    if all(hosts.get(rank, event.host) == event.host for event in exits for rank in event.ranks):
        return events
    return [replace(event, ranks=frozenset()) if event.is_about(*_NUMBER_TASKS) else event for event in events]


def with_global_callers(calls: pl.DataFrame) -> pl.DataFrame:
    """The watchdog's lines, with a global `rank` where it can be told. `?` begins a group that has no common name."""
    rank, within, group = pl.col("rank"), pl.col("group_rank"), pl.col("group")
    unnamed = calls.filter(group.is_null() & (pl.col("state") == "pending"))
    # Without a name, the group is the world unless someone's two numbers differ, or two ranks have one number.
    is_world = (rank == within).all() & pl.struct(rank, "host", within, "file").is_unique().all()
    calls = calls.with_columns(group.fill_null(WORLD if unnamed.select(is_world).item() else "?"))
    return calls.with_columns(rank=pl.when(group == WORLD).then(within).otherwise(rank))


def size_on_one_node(events: Events) -> int | None:
    """Where the command starts one node, the summary lists every worker that the launcher did not stop."""
    entries = events.about(ENTRY)
    if not entries or not any(fields.launch_shape(event)[0] == 1 for event in events.about("torch-launch")):
        return None
    return len({entry.pid for entry in entries} | {event.size for event in events.about("torchrun.stopping")})


def fewest_workers(events: Events) -> int:
    """torchrun stops its workers on consecutive lines: all of them after a signal, and else all but the failed one."""
    batches: dict[tuple[int, int], set[int | None]] = defaultdict(set)
    for number, event in enumerate(e for e in events.about("stopping-worker") if e.message.id.startswith("torchrun.")):
        batches[event.location.file, (event.location.line or 0) - number].add(event.size)
    has_a_failed_one = bool(batches and events.about("exit")) and not events.in_role("stop")
    return max(map(len, batches.values()), default=0) + has_a_failed_one


def workers_on_each_node(events: Events) -> int:
    """From the first ranks of nodes that follow each other; 1 if the failure tables do not show it."""
    entries = [(min(entry.ranks), entry.size or 0) for entry in events.about(ENTRY) if entry.ranks]
    firsts = {rank - local for rank, local in entries}
    step = math.gcd(*firsts)
    return step if len(firsts) > 1 and max(local for _, local in entries) < step <= _MOST_ON_A_NODE else 1
