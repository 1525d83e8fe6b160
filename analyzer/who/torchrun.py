"""torchrun's failure table, whose entries take several lines, as one exit for each worker."""

import re
from collections import Counter
from dataclasses import replace

from stallscope.analyzer.printed.events import Event
from stallscope.analyzer.printed.places import short_host

FIRST_FAILURE = "launchers.torchrun-exit"
ENTRY = "torchrun.entry-exit"
ENTRY_RANK = "torchrun.entry-rank"
_NUMBER_TASKS = ("launchers.srun-exit", "launchers.mpirun-signal", "launchers.first-exit", "memory.srun")
_LINES_IN_AN_ENTRY = 3


def with_workers_named(events: list[Event]) -> list[Event]:
    """An entry's `size` is its local rank."""
    if not any(event.message.id.startswith("torchrun.") or event.message.id == FIRST_FAILURE for event in events):
        return events
    joined, host, numbered = [], None, None
    for event in events:
        if event.message.id == "torchrun.entry-host":
            host = event
        elif event.message.id == ENTRY_RANK:
            numbered = event
        elif event.message.id == ENTRY and numbered and _is_just_above(numbered, event):
            name = short_host(host.detail) if host and host.place.file == event.place.file else None
            event = replace(
                event, ranks=numbered.ranks, size=numbered.size, host=None if name == "localhost" else name, rank=None
            )
        joined.append(event)
    entries = [event for event in joined if event.message.id == ENTRY]
    # In containers pids repeat, and then one alone names no worker.
    sharing = Counter((entry.place.file, entry.pid) for entry in entries)
    by_pid = {(entry.place.file, entry.pid): entry for entry in entries if sharing[entry.place.file, entry.pid] == 1}
    has_own_launcher = any(e.topic in ("exit", "stopping-worker") and e.message.id not in _NUMBER_TASKS for e in joined)

    def named(event: Event) -> Event:
        if event.message.id == FIRST_FAILURE and (entry := by_pid.get((event.place.file, event.pid))):
            return replace(event, ranks=entry.ranks, host=entry.host, rank=None)
        # srun and mpirun started one launcher on each node, and their numbers are not ranks.
        return replace(event, ranks=frozenset()) if has_own_launcher and event.message.id in _NUMBER_TASKS else event

    return list(map(named, joined))


def launched_size(command: str) -> int | None:
    """None for an elastic range of nodes, or a variable."""
    nodes = re.search(r"--nnodes[ =]+([0-9]{1,6})(?![0-9:])|--standalone", command)
    workers = re.search(r"--nproc.per.node[ =]+([0-9]{1,4})\b", command)
    return int(nodes[1] or 1) * int(workers[1]) if nodes and workers else None


def _is_just_above(one: Event, other: Event) -> bool:
    return (
        one.place.file == other.place.file
        and 0 <= (other.place.line or 0) - (one.place.line or 0) <= _LINES_IN_AN_ENTRY
    )
