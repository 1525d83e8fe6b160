"""What is odd about where ranks run. An oddity is a lead: it is the cause only when a measurement agrees."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from stallscope.analyzer import wording
from stallscope.analyzer.evidence.model import Anomaly, Effect
from stallscope.analyzer.identity.roster import Roster
from stallscope.analyzer.records.locations import Cited
from stallscope.analyzer.records.snapshots import Device

# Less than a CUDA context takes: such a process is a monitor or a display.
_SMALLEST_TENANT_MIB = 200
_EFFECTS: dict[str, tuple[Effect, ...]] = {
    "same-gpu": ("slows-ranks", "stops-connections", "fills-memory"),
    "stray-contexts": ("fills-memory",),
    **dict.fromkeys(["shared-gpu", "cross-socket", "other-gpu-model"], ("slows-ranks",)),
}


def anomalies(roster: Roster, late: frozenset[int]) -> Iterator[Anomaly]:
    yield from _ranks_on_one_gpu(roster)
    yield from _workers_on_one_gpu(roster)
    yield from _foreign_processes(roster)
    yield from _alone_across_a_socket(roster)
    yield from _other_model(roster, late)
    yield from _stray_contexts(roster)


def _about(gpus: list[Device], cause: str, kind: str, summary: str, advice: str, *evidence: Cited) -> Anomaly:
    return Anomaly(
        cause=cause,
        kind=kind,
        description=summary,
        evidence=evidence or (Cited(gpus[0].location, gpus[0].label),),
        ranks=frozenset().union(*(gpu.ranks for gpu in gpus)),
        hosts=tuple(sorted({gpu.host for gpu in gpus if gpu.host})),
        gpus=tuple(gpu.id for gpu in gpus),
        advice=(advice,),
        effects=_EFFECTS[kind],
    )


def _ranks_on_one_gpu(roster: Roster) -> Iterator[Anomaly]:
    sharing: dict[tuple[str | None, str | None], set[int]] = defaultdict(set)
    for rank, process in roster.processes.by_rank.items():
        gpu = roster.gpus.of_rank(rank)
        if bus_id := process.bus_id or (gpu and gpu.bus_id):
            sharing[process.host, bus_id].add(rank)
    # Containers can all be called localhost, with the same addresses inside.
    shared = {at: ranks for at, ranks in sharing.items() if len(ranks) > 1 and at[0] != "localhost"}
    if shared:
        (host, bus_id), ranks = next(iter(shared.items()))
        gpu, locations = (
            roster.gpus.of_rank(min(ranks)),
            (roster.processes.by_rank[rank].location for rank in sorted(ranks)[:2]),
        )
        yield Anomaly(
            cause="gpu-binding",
            kind="same-gpu",
            description=f"{wording.capitalized(wording.name_ranks(ranks))} use the same GPU, {bus_id} on {host}.",
            evidence=tuple(Cited(location) for location in locations if location)
            + tuple(Cited(g.location, g.label) for g in [gpu] if g),
            ranks=frozenset().union(*shared.values()),
            effects=_EFFECTS["same-gpu"],
        )


def _workers_on_one_gpu(roster: Roster) -> Iterator[Anomaly]:
    """Where no pid has a rank: copies of one program share a GPU, while another GPU of that host is free."""
    for gpu in roster.gpus.in_use:
        workers = Counter(used.name for used in gpu.processes if (used.memory_mib or 0) >= _SMALLEST_TENANT_MIB)
        has_free_gpu = any(not other.is_in_use for other in roster.gpus.of_machine(gpu.machine))
        if not gpu.ranks and has_free_gpu and max(workers.values(), default=0) > 1:
            name, count = workers.most_common(1)[0]
            summary = f"{count} {name} processes share {gpu.label}, while another GPU of that host is free."
            advice = "Check that each rank is pinned to a GPU of its own."
            yield _about([gpu], "gpu-binding", "same-gpu", summary, advice, Cited(gpu.processes[0].location))
            return


def _foreign_processes(roster: Roster) -> Iterator[Anomaly]:
    # Where a container hides the host's pids, every process would look foreign; so the rank's own must be there too.
    found = [
        (gpu, used)
        for gpu in roster.gpus.all
        if any(roster.processes.with_pid(used.pid, gpu.host) for used in gpu.processes)
        for used in gpu.processes
        if not roster.processes.with_pid(used.pid, gpu.host)
        and (used.memory_mib or 0) >= _SMALLEST_TENANT_MIB
        and sum(used.pid == other.pid for device in roster.gpus.of_machine(gpu.machine) for other in device.processes)
        == 1
    ]
    for gpu, used in found[:4]:
        summary = (
            f"{gpu.label} is shared with pid {used.pid} ({used.name}), which is not part of the job and holds "
            f"{used.memory_mib:,.0f} MiB."
        )
        advice = f"End pid {used.pid}, or have the scheduler give the job its GPUs exclusively."
        yield _about(
            [gpu],
            "straggler",
            "shared-gpu",
            summary,
            advice,
            Cited(used.location, f"another job's process on {gpu.label}"),
        )


def _alone_across_a_socket(roster: Roster) -> Iterator[Anomaly]:
    alone = []
    for gpu in roster.gpus.in_use:
        paths = roster.gpus.paths(gpu.machine)
        peers = (
            [f"GPU{peer.index}" for peer in roster.gpus.of_machine(gpu.machine) if peer is not gpu and peer.is_in_use]
            if paths
            else []
        )
        among_peers = {paths.get((one, other)) for one in peers for other in peers if one != other}
        if among_peers - {"SYS", None} and all(paths.get((f"GPU{gpu.index}", peer)) == "SYS" for peer in peers):
            alone.append(gpu)
    for gpu in alone[:4]:
        summary = f"{gpu.label} is on another CPU socket (SYS) than the job's other GPUs."
        advice = "Try using only the GPUs of one socket (CUDA_VISIBLE_DEVICES), and see whether the delay disappears."
        yield _about(
            [gpu],
            "topology",
            "cross-socket",
            summary,
            advice,
            Cited(gpu.matrix_row or gpu.location, f"the paths from {gpu.label}"),
        )


def _other_model(roster: Roster, late: frozenset[int]) -> Iterator[Anomaly]:
    # The table cuts long names, so only names that neither begins with the other differ.
    names = Counter(gpu.name.removesuffix("...").strip() for gpu in roster.gpus.in_use if gpu.name)
    if len(names) < 2:
        return
    on_time = [gpu.name.removesuffix("...").strip() for gpu in roster.gpus.in_use if gpu.name and not gpu.ranks & late]
    usual = Counter(on_time or names).most_common(1)[0][0]
    odd = [
        g
        for g in roster.gpus.in_use
        if g.name and not (g.name.startswith(usual) or usual.startswith(g.name.removesuffix("...").strip()))
    ]
    if odd:
        summary = (
            f"The job mixes GPU models: {wording.some_of((gpu.label for gpu in odd), 2)} ({odd[0].name}) beside "
            f"{usual}. The slowest GPU limits the speed."
        )
        yield _about(odd, "straggler", "other-gpu-model", summary, "Try using only one GPU model.")


def _stray_contexts(roster: Roster) -> Iterator[Anomaly]:
    for first in [gpu for gpu in roster.gpus.all if gpu.index == 0]:
        elsewhere = {
            used.pid: used.memory_mib or 0
            for gpu in roster.gpus.of_machine(first.machine)
            if gpu is not first
            for used in gpu.processes
        }
        strays = [used for used in first.processes if (used.memory_mib or 0) < elsewhere.get(used.pid, 0)]
        if strays:
            held = sum(used.memory_mib or 0 for used in strays)
            summary = (
                f"{wording.counted(len(strays), 'process')} on other GPUs also hold {held:,.0f} MiB on {first.label}."
            )
            advice = "Pin the GPU before anything touches CUDA, and load checkpoints with map_location."
            yield _about(
                [first],
                "gpu-binding",
                "stray-contexts",
                summary,
                advice,
                Cited(strays[0].location, "a CUDA context of another rank"),
            )
            return
