"""How many ranks a job had: what a source states, and at least as many as were seen."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import polars as pl

from stallscope.analyzer.printed.events import Event
from stallscope.analyzer.stacks.horovod.stall_warnings import ranks_listed
from stallscope.analyzer.who.torchrun import launched_size
from stallscope.parsers.schema import MOST_RANKS

if TYPE_CHECKING:
    from stallscope.analyzer.facts.job import Job


def count_ranks(job: "Job", own: Mapping[str, pl.DataFrame]) -> tuple[int | None, frozenset[int]]:
    """The size if it is known, and the ranks. `own` are the attempt's tables."""
    named = ranks_listed(own["waits"]).union(job.processes.by_rank, job.timeline.ranks if job.timeline else ())
    named = named.union(job.timeouts.ranks, job.dumps.ranks if job.dumps else ())
    # After an elastic reset, survivors keep the tags that they started with.
    if job.processes.tags_are_ranks and job.start.reason != "elastic-reset":
        named = named.union(job.progress.ranks, *(ended.ranks for ended in job.exits))
    at_least = max((rank for rank in named if rank < MOST_RANKS), default=-1) + 1
    sizes = [
        *own["communicators"]["size"].unique(),
        *own["callers"]["size"].unique(),
        job.timeline.size if job.timeline else None,
    ]
    members = sum(process.place is not None for process in job.processes.all)
    widest = max(filter(None, sizes), default=0)
    # More members than places means that the communicators are subgroups.
    measured = [widest] if widest and members <= widest else []
    measured += [job.dumps.world_size] if job.dumps and job.dumps.world_size else []
    size = _world_size(job.events, measured, at_least)
    return size, frozenset(range(size or at_least))


def _world_size(events: list[Event], measured: list[int], at_least: int) -> int | None:
    """The size that a source states, unless a higher rank was seen. `measured` are NCCL's and the timeline's."""

    def last_stated(*topics: str) -> list[int]:
        return [event.size for event in events if event.topic in topics and event.size][-1:]

    stated = [
        *last_stated("world-size", "elastic-reset", "init"),
        *last_stated("process"),
        *sorted(measured, reverse=True),
        *last_stated("claimed-size", "finished"),
        *sorted((event.size for event in events if event.topic == "launch" and event.size), reverse=True),
        *(size for event in events if event.topic == "torch-launch" and (size := launched_size(event.text))),
    ]
    return next((size for size in stated if at_least <= size <= MOST_RANKS), None)
