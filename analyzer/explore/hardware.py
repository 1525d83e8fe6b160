"""Each host's GPUs with who uses them, and the transport of each hop of NCCL's rings."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

import polars as pl

from stallscope.analyzer.diagnosis.judgement import Judged
from stallscope.analyzer.explore.model import GpuUser, Machine, RingPath, Slot
from stallscope.analyzer.identity import host_map
from stallscope.analyzer.records.snapshots import Device
from stallscope.analyzer.result import Diagnosis, Gpu, GpuId, Host, RankPlace, Verdict

_UNKNOWN_HOST = "host not known"
_RANKS_IN_A_CUT_LINE = 20


def machines(job: Judged, diagnosis: Diagnosis) -> tuple[Machine, ...]:
    verdict = diagnosis.verdict
    slots: dict[str | int | None, list[Slot]] = defaultdict(list)
    for device in job.roster.gpus.all:
        slots[device.host or device.machine].append(_seen_by_nvidia_smi(job, device, verdict))
    for location in diagnosis.topology.ranks:
        if job.roster.gpus.of_rank(location.rank) is None:
            slots[location.host].append(_named_in_the_log(job, location, verdict))
    hosts = dict(zip(host_map.host_keys(job.roster), diagnosis.topology.hosts, strict=True))
    pods = {node: pod for pod, node in job.roster.nodes.items() if pod in hosts}
    for gpu in verdict.culprit_gpus:
        key = pods.get(gpu.host or "", gpu.host) or (next(iter(hosts)) if len(hosts) == 1 else _UNKNOWN_HOST)
        beside = (slot for own in ([slots[key]] if gpu.host else slots.values()) for slot in own)
        if not any(slot.is_culprit and _is_same(slot.gpu, gpu) for slot in beside):
            slots[key] = _with_the_culprit(slots[key], gpu, verdict)
            hosts.setdefault(key, Host(gpu.host, (), (), (), (), None, None, None, ()))
    for name in (name for name in verdict.culprit_hosts if name not in pods):
        hosts.setdefault(name, Host(name, (), (), (), (), None, None, None, ()))
    found = (
        Machine(
            host_map.host_name(key),
            host,
            tuple(sorted(slots[key], key=lambda slot: slot.gpu.index or 0)),
            host.name in verdict.culprit_hosts or any(slot.is_culprit for slot in slots[key]),
        )
        for key, host in hosts.items()
    )
    return tuple(sorted(found, key=lambda machine: re.sub("[0-9]+", lambda run: run[0].zfill(12), machine.label)))


def _is_same(one: GpuId, other: GpuId) -> bool:
    return one.bus_id == other.bus_id if one.bus_id and other.bus_id else one.index == other.index is not None


def _with_the_culprit(slots: list[Slot], named: GpuId, verdict: Verdict) -> list[Slot]:
    """A GPU that only the verdict's evidence names, such as a kernel's line."""
    for number, slot in enumerate(slots):
        if _is_same(slot.gpu, named):
            return [*slots[:number], replace(slot, is_culprit=True), *slots[number + 1 :]]
    cited = [each for each in verdict.evidence if named.bus_id and named.bus_id[5:10] in each.text.lower()]
    gpu = Gpu(named.host, named.index, named.bus_id, named.uuid, None, None, None, None, None, (), ())
    return [*slots, Slot(gpu, (), True, next(iter(cited), None))]


def _seen_by_nvidia_smi(job: Judged, device: Device, verdict: Verdict) -> Slot:
    users, beside = [], job.roster.gpus.of_machine(device.machine)
    # In a container, nvidia-smi's pids are not those that the ranks print.
    pids_agree = any(job.roster.processes.with_pid(used.pid, gpu.host) for gpu in beside for used in gpu.processes)
    for used in sorted(device.processes, key=lambda used: -(used.memory_mib or 0)):
        process = job.roster.processes.with_pid(used.pid, device.host)
        rank = process.rank if process else None
        users.append(GpuUser(used.pid, used.name, used.memory_mib, rank, pids_agree and process is None))
    is_culprit = not device.ranks.isdisjoint(verdict.culprit_ranks) or _is_named(job, device, verdict.culprit_gpus)
    return Slot(device.reported, tuple(users), is_culprit, job.output.evidence(device.location))


def _is_named(job: Judged, device: Device, named: tuple[GpuId, ...]) -> bool:
    """Hosts with no name have the same indices and bus ids, so those single out a GPU only if there is one."""
    is_told_apart = device.host or device.uuid or sum(other.id == device.id for other in job.roster.gpus.all) == 1
    return bool(is_told_apart) and any(
        gpu.host == device.host and device.is_same(gpu.index, gpu.bus_id, gpu.uuid) for gpu in named
    )


def _named_in_the_log(job: Judged, at: RankPlace, verdict: Verdict) -> Slot:
    pids = (at.pid,) if at.pid else ()
    gpu = Gpu(at.host, at.gpu_index, at.bus_id, None, None, None, None, None, None, pids, (at.rank,))
    location = job.roster.processes.by_rank[at.rank].location
    users = tuple(GpuUser(pid, None, None, at.rank) for pid in pids)
    return Slot(gpu, users, at.rank in verdict.culprit_ranks, job.output.evidence(location) if location else None)


def rings(job: Judged, diagnosis: Diagnosis) -> tuple[RingPath, ...]:
    """Channels that take the same path are given once."""
    transports: dict[int, dict[tuple[int, int], str]] = defaultdict(dict)
    # Only the sender's own lines are sure to be in the order in which it connected.
    links = job.output.tables["links"].sort(pl.col("comm_rank").ne_missing(pl.col("source")), maintain_order=True)
    hops = links.select("channel", "source", "target", host_map.TRANSPORT_KIND).drop_nulls()
    for channel, source, target, transport in hops.unique(maintain_order=True).iter_rows():
        transports[channel].setdefault((source, target), transport)
    followed = dict(_followed(transports))
    sizes = {*job.output.tables["communicators"]["size"], job.roster.world_size}
    paths: dict[object, RingPath] = {}
    for channel, listed in ({ring.channel: ring.ranks for ring in diagnosis.topology.rings} or followed).items():
        # NCCL cuts the line that lists a ring, in most versions after 20 ranks.
        whole = followed.get(channel, ())
        order = whole if whole[: len(listed)] == listed else listed
        used = tuple(transports[channel].get(hop) for hop in zip(order, order[1:] + order[:1], strict=True))
        may_be_cut = len(order) >= _RANKS_IN_A_CUT_LINE and len(order) not in sizes
        is_whole = order == whole or not may_be_cut
        used = used if is_whole else used[:-1]
        paths.setdefault((order, used), RingPath(channel, order, used, is_whole))
    return tuple(paths.values())


def _followed(transports: dict[int, dict[tuple[int, int], str]]) -> Iterator[tuple[int, tuple[int, ...]]]:
    """The rings that the lines of the hops show whole. A rank connects its ring before its tree, so take its first."""
    for channel, hops in sorted(transports.items()):
        successors = dict(reversed(hops))
        order = [min(successors)]
        while (following := successors.pop(order[-1], None)) in successors:
            order.append(following)
        if following == order[0] and not successors:
            yield channel, tuple(order)
