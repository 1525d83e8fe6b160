"""Who is who: global rank, host, pid and GPU, joined across sources. What the input does not say stays unknown."""

from collections import Counter, defaultdict
from itertools import islice

import polars as pl
from msgspec import Struct
from msgspec.structs import replace

from stallscope.analyzer.identity.torchrun import ENTRY
from stallscope.analyzer.records.events import Event, about
from stallscope.analyzer.records.locations import Location, short_host

_Key = tuple[str | None, int | None, int | None]  # host, pid, tag: in containers host and pid can repeat


class Process(Struct, frozen=True):
    host: str | None
    pid: int | None
    rank: int | None
    gpu_index: int | None = None
    bus_id: str | None = None
    location: Location | None = None


class Processes:
    def __init__(self, processes: list[Process], tags_are_ranks: bool) -> None:
        self.all, self.tags_are_ranks = processes, tags_are_ranks
        self.by_rank = {process.rank: process for process in processes if process.rank is not None}
        self.hosts = frozenset(process.host for process in processes if process.host)
        self._by_pid: dict[int | None, dict[str | None, list[Process]]] = defaultdict(lambda: defaultdict(list))
        self._hosts_by_gpu: dict[str | None, set[str | None]] = defaultdict(set)
        for process in processes:
            self._by_pid[process.pid][process.host].append(process)
            self._hosts_by_gpu[process.bus_id].add(process.host)

    def with_pid(self, pid: int | None, host: str | None) -> Process | None:
        """The one process that this can be. In containers, thousands of hosts have the same pids."""
        by_host = self._by_pid.get(pid, {}) if pid else {}
        found = [p for each in (islice(by_host, 2) if host is None else (host, None)) for p in by_host.get(each, ())]
        return found[0] if len(found) == 1 else None

    def hosts_with_gpu(self, bus_id: str | None) -> set[str | None]:
        return self._hosts_by_gpu.get(bus_id, set()) if bus_id else set()

    def attributed(self, event: Event) -> Event:
        """The event with its printer's global rank and host, as far as they are known."""
        rank = event.rank if self.tags_are_ranks and event.role != "host" else None
        process = self.with_pid(event.pid, event.host) if rank is None else self.by_rank.get(rank)
        return event.of(process.rank, event.host or process.host) if process else event.of(rank, event.host)


def identify(communicators: pl.DataFrame, links: pl.DataFrame, others: pl.DataFrame, events: list[Event]) -> Processes:
    """`others` has the `host`, `pid` and tag (`rank`) of any further NCCL line."""
    key = ["host", "pid", "rank"]
    widest = communicators.filter((pl.col("size") == pl.col("size").max()) & pl.col("pid").is_not_null())
    members = widest.group_by(key, maintain_order=True).agg(
        pl.col("comm_rank").unique(),
        pl.col("gpu_index", "bus_id").drop_nulls().last(),
        pl.col("file", "line", "quote").get(pl.col("bus_id").is_not_null().arg_max()),
    )
    found: dict[_Key, Process] = {}
    own_ranks: dict[_Key, list[int]] = {}
    for row in members.iter_rows(named=True):
        at = (short_host(row["host"]), row["pid"], row["rank"])
        # A process that drives several GPUs has no single one.
        gpu = (row["gpu_index"], row["bus_id"]) if len(row["comm_rank"]) == 1 else (None, None)
        found[at] = Process(*at, gpu[0], gpu[1], Location.of(row))
        own_ranks[at] = row["comm_rank"]
    if communicators.is_empty():
        for host, pid, tag, ranks in (
            links.drop_nulls(["pid", "comm_rank"]).group_by(key).agg(pl.col("comm_rank").unique()).rows()
        ):
            own_ranks[short_host(host), pid, tag] = ranks
    printed = [
        (e.host, e.pid, e.rank) for e in events if e.pid and e.role != "host" and not e.is_about("exit", "first-exit")
    ]
    for host, pid, tag in (*others.drop_nulls("pid").select(key).unique(maintain_order=True).rows(), *printed):
        at = (short_host(host), pid, tag)
        if at[0] is not None:
            found.setdefault(at, Process(*at))

    # A launcher that starts one torchrun per node tags nodes, not ranks.
    ranks_per_tag = Counter(tag for tag, _ in {(at[2], ranks[0]) for at, ranks in own_ranks.items()} if tag is not None)
    tags_are_ranks = all(count == 1 for count in ranks_per_tag.values())
    # Where two processes have one number, the communicators are subgroups and their numbers are not global.
    claims = Counter(ranks[0] for _, _, ranks in {(*at[:2], tuple(ranks)) for at, ranks in own_ranks.items()})
    numbers_are_global = all(count == 1 for count in claims.values())
    processes: dict[_Key, Process] = {}
    tagged = {at[:2] for at in found if at[2] is not None}
    for at, process in found.items():
        if at[2] is None and at[:2] in tagged:
            continue
        if at[2] is None or not tags_are_ranks:
            own = own_ranks.get(at, [])
            process = replace(process, rank=own[0] if numbers_are_global and len(own) == 1 else None)
        processes[at] = process
    return Processes(_with_launcher_facts(list(processes.values()), events, tags_are_ranks), tags_are_ranks)


def _with_launcher_facts(processes: list[Process], events: list[Event], tags_are_ranks: bool) -> list[Process]:
    """The collector maps pids to ranks. Exit reports name a rank's host, and sometimes its pid."""
    seen = sorted({(e.host or "", e.pid or 0, min(e.ranks)) for e in about(events, "process") if e.ranks})
    claims = Counter(rank for *_, rank in seen)  # a user may have two jobs on one host
    by_pid = {(process.host, process.pid): process for process in processes}
    known = {process.rank for process in processes}
    mapped = {
        (host, pid): replace(own, rank=rank)
        for host, pid, rank in seen
        if claims[rank] == 1 and rank not in known and (own := by_pid.get((host, pid))) and own.rank is None
    }
    processes = [mapped.get((process.host or "", process.pid or 0), process) for process in processes]
    known |= {process.rank for process in processes}
    replaced: dict[tuple[str | None, int | None], int] = {}  # the position of the last to have that host and pid
    for event in about(events, "exit", "first-exit") if tags_are_ranks else []:
        if event.host or (event.pid and event.is_about(ENTRY)):
            pid = event.pid if len(event.ranks) == 1 else None
            for rank in sorted(event.ranks - known):
                if pid:
                    replaced[event.host, pid] = len(processes)
                processes.append(Process(event.host, pid, rank))
                known.add(rank)
    return [each for at, each in enumerate(processes) if replaced.get((each.host, each.pid), at) == at]
