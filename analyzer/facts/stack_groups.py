"""Processes grouped by where their main thread stands, and the odd one among them."""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import PurePosixPath

import polars as pl

from stallscope.analyzer.printed.places import Place, short_host
from stallscope.analyzer.who.identity import Processes
from stallscope.analyzer.who.machines import host_in_name

# A frame reads `function source`. With NCCL a collective returns at once, and a rank waits at its next sync.
_WAITING = re.compile(
    r"distributed_c10d\.py|horovod/|mpi_ops\.py|deepspeed/comm/|nn/parallel/distributed\.py|distributed/fsdp/|"
    r"^(?:_engine_run_)?backward |(?:^|\.)synchronize "
)
_ACTIVITIES = {
    "data-loading": r"utils/data/|(?i:data_?loader|(?:next|load|get|fetch)_batch)|data/ops/",
    "checkpoint": (
        r"torch/serialization\.py|distributed/checkpoint/|(?i:(?:save|write)_?(?:checkpoint|ckpt|model|"
        r"pretrained))"
    ),
    "lock": r"(?:^|\.)acquire |filelock|file_baton\.py",
    "evaluation": r"^(?:\w+\.)?_?(?:eval(?:uate|uation)?|validat(?:e|ion))(?:_\w+)? ",
}
_NOT_A_RANK = re.compile(r"^_worker_loop |^launch_agent |resource_tracker\.py|compile_worker|^main \S*launcher/")
_LIBRARY = re.compile(
    r"(?:^|/)(?:torch|horovod|tensorflow|multiprocessing|concurrent)/|lib/python|^(?:threading|queue|selectors)\.py|^<"
)
_INNERMOST = 3


@dataclass(frozen=True)
class Stack:
    rank: int | None
    host: str | None
    pid: int | None
    is_waiting: bool
    activity: str | None
    where: str  # the innermost frame of the user's own code
    innermost: str
    place: Place
    has_moved: bool  # since an earlier dump of the same process


@dataclass(frozen=True)
class OddStacks:
    odd: tuple[Stack, ...]
    others: tuple[Stack, ...]

    @property
    def ranks(self) -> frozenset[int]:
        return frozenset(stack.rank for stack in self.odd if stack.rank is not None)


def main_stacks(frames: pl.DataFrame, files: Mapping[int, str], processes: Processes) -> list[Stack]:
    """Each process's latest."""
    latest: dict[object, Stack] = {}
    for thread in frames.partition_by("file", "rank", "thread", maintain_order=True):
        rows = thread.rows(named=True)
        names = [f"{row['function']} {row['source']}" for row in rows]
        if rows[-1]["source"].endswith("threading.py") or any(map(_NOT_A_RANK.search, names)):
            continue
        first = rows[0]
        host = short_host(first["host"]) or host_in_name(files[first["file"]], processes.hosts)
        process = processes.with_pid(first["pid"], host)
        rank = process.rank if process else first["rank"]
        own = next((row for row in rows if not _LIBRARY.search(row["source"])), first)
        where = f"{own['function']} ({PurePosixPath(own['source']).name}:{own['source_line']})"
        is_waiting = any(map(_WAITING.search, names[:_INNERMOST]))
        doing = next((kind for name in names for kind, sign in _ACTIVITIES.items() if re.search(sign, name)), None)
        key = (host, first["pid"]) if first["pid"] and (host or process) else rank
        key = (first["file"], first["pid"] or first["thread"]) if key is None else key
        moved = key in latest and (latest[key].has_moved or latest[key].where != where)
        host = process.host if process else host
        latest[key] = Stack(
            rank, host, first["pid"], is_waiting, None if is_waiting else doing, where, names[0], Place.of(own), moved
        )
    return list(latest.values())


def odd_ones(stacks: list[Stack]) -> OddStacks | None:
    """A minority that is in no collective, while the rest are in one, or all stand still on one line."""
    by_line: dict[tuple[str, str], list[Stack]] = defaultdict(list)
    for stack in stacks:
        by_line[stack.where, stack.innermost].append(stack)
    crowd = max(by_line.values(), key=len, default=[])
    is_crowd = 2 * len(crowd) > len(stacks) > 2 and not crowd[0].activity
    others = [stack for stack in stacks if stack.is_waiting or (is_crowd and stack in crowd)]
    odd = [stack for stack in stacks if stack not in others]
    if odd and len(odd) <= len(others) and not any(stack.has_moved for stack in others):
        return OddStacks(tuple(odd), tuple(others))
    # Someone who hands over a single dump took it of the process that looked different.
    is_blocked = len(stacks) == 1 and stacks[0].activity not in (None, "evaluation") and not stacks[0].has_moved
    return OddStacks(tuple(stacks), ()) if is_blocked else None
