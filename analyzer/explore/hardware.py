"""Each host's GPUs with who uses them, and the transport of each hop of NCCL's rings."""

import re
from collections import defaultdict
from collections.abc import Iterator

from stallscope.analyzer.diagnosis.judgement import Judged
from stallscope.analyzer.explore.model import GpuUser, Machine, RingPath, Slot
from stallscope.analyzer.printed.snapshots import Device
from stallscope.analyzer.result import Diagnosis, Gpu, GpuId, RankPlace, Verdict
from stallscope.analyzer.who import host_map

_MOST_RINGS = 4


def machines(job: Judged, diagnosis: Diagnosis) -> tuple[Machine, ...]:
    verdict = diagnosis.verdict
    slots: dict[str | int | None, list[Slot]] = defaultdict(list)
    for device in job.roster.gpus.all:
        slots[device.host or device.machine].append(_seen_by_nvidia_smi(job, device, verdict))
    for place in diagnosis.topology.ranks:
        if job.roster.gpus.of_rank(place.rank) is None:
            slots[place.host].append(_named_in_the_log(job, place, verdict))
    found = (
        Machine(
            host_map.host_name(key),
            host,
            tuple(sorted(slots[key], key=lambda slot: slot.gpu.index or 0)),
            host.name in verdict.culprit_hosts or any(slot.is_culprit for slot in slots[key]),
        )
        for key, host in zip(host_map.host_keys(job.roster), diagnosis.topology.hosts, strict=True)
    )
    return tuple(sorted(found, key=lambda machine: re.sub("[0-9]+", lambda run: run[0].zfill(12), machine.label)))


def _seen_by_nvidia_smi(job: Judged, device: Device, verdict: Verdict) -> Slot:
    users = []
    for used in sorted(device.processes, key=lambda used: -(used.memory_mib or 0)):
        process = job.roster.processes.with_pid(used.pid, device.host)
        users.append(GpuUser(used.pid, used.name, used.memory_mib, process.rank if process else None))
    is_culprit = not device.ranks.isdisjoint(verdict.culprit_ranks) or _is_named(job, device, verdict.culprit_gpus)
    return Slot(device.reported, tuple(users), is_culprit, job.output.evidence(device.place))


def _is_named(job: Judged, device: Device, named: tuple[GpuId, ...]) -> bool:
    """Hosts with no name have the same indices and bus ids, so those single out a GPU only if there is one."""
    is_told_apart = device.host or device.uuid or sum(other.id == device.id for other in job.roster.gpus.all) == 1
    return bool(is_told_apart) and any(
        gpu.host == device.host and device.is_same(gpu.index, gpu.bus_id, gpu.uuid) for gpu in named
    )


def _named_in_the_log(job: Judged, at: RankPlace, verdict: Verdict) -> Slot:
    pids = (at.pid,) if at.pid else ()
    gpu = Gpu(at.host, at.gpu_index, at.bus_id, None, None, None, None, None, None, pids, (at.rank,))
    place = job.roster.processes.by_rank[at.rank].place
    users = tuple(GpuUser(pid, None, None, at.rank) for pid in pids)
    return Slot(gpu, users, at.rank in verdict.culprit_ranks, job.output.evidence(place) if place else None)


def rings(job: Judged, diagnosis: Diagnosis) -> tuple[RingPath, ...]:
    """Channels that take the same path are given once."""
    transports: dict[int, dict[tuple[int, int], str]] = defaultdict(dict)
    hops = job.output.tables["links"].select("channel", "source", "target", host_map.TRANSPORT_KIND).drop_nulls()
    for channel, source, target, transport in hops.unique(maintain_order=True).iter_rows():
        transports[channel].setdefault((source, target), transport)
    orders = {ring.channel: ring.ranks for ring in diagnosis.topology.rings} or dict(_followed(transports))
    paths: dict[object, RingPath] = {}
    for channel, order in orders.items():
        used = tuple(transports[channel].get(hop) for hop in zip(order, order[1:] + order[:1], strict=True))
        paths.setdefault((order, used), RingPath(channel, order, used))
    return tuple(paths.values())[:_MOST_RINGS]


def _followed(transports: dict[int, dict[tuple[int, int], str]]) -> Iterator[tuple[int, tuple[int, ...]]]:
    """Without rank 0's line that lists a ring: a rank connects its ring before its tree, so follow the first hops."""
    for channel, hops in sorted(transports.items()):
        successors = dict(reversed(hops))
        order = [min(successors)]
        while (following := successors.pop(order[-1], None)) in successors:
            order.append(following)
        if following == order[0] and not successors:
            yield channel, tuple(order)
