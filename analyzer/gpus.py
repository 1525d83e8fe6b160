"""Physical GPUs from nvidia-smi snapshots, which repeat, come in several forms, and rarely name their host."""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import PurePosixPath

import polars as pl

from stallscope.analyzer.identity import Process, Processes
from stallscope.analyzer.places import Place, short_host
from stallscope.analyzer.store import Run

_SNAPSHOTS_PER_WRITER = 256
_FULL_SHARE = 0.95
_TOOL_WORDS = (
    r"nvidia[-_]?smi|smi|dmesg|syslog|kern(?:el)?|journal|topo(?:logy)?|query|dmon|pmon|gpus?|xml|csv|txt|log|out|gz|"
    r"[qxm]"
)
_NOT_A_HOST = (
    r"(?:run|try|attempt|rank|job|step|epoch|exp|test|snap(?:shot)?|sample|part|day|slurm|logs?|cuda|[vahbptkl]|"
    r"rtx)[-_]?[0-9]+"
)
_READINGS = ("index", "bus_id", "uuid", "name", "driver", "memory_used_mib", "memory_total_mib", "utilization")


@dataclass(frozen=True)
class GpuProcess:
    pid: int
    name: str | None
    memory_mib: float | None
    place: Place


@dataclass
class Device:
    """A GPU, with the latest of each reading."""

    place: Place
    host: str | None = None
    index: int | None = None
    bus_id: str | None = None
    uuid: str | None = None
    name: str | None = None
    driver: str | None = None
    memory_used_mib: float | None = None
    memory_total_mib: float | None = None
    utilization: float | None = None
    processes: list[GpuProcess] = field(default_factory=list)
    ranks: set[int] = field(default_factory=set)
    machine: int = 0

    @property
    def is_full(self) -> bool:
        return bool(self.memory_total_mib and (self.memory_used_mib or 0) >= _FULL_SHARE * self.memory_total_mib)

    @property
    def label(self) -> str:
        return " ".join(
            filter(
                None,
                ["GPU", str(self.index) if self.index is not None else self.bus_id, self.host and f"on {self.host}"],
            )
        )

    def is_same(self, index: int | None, bus_id: str | None, uuid: str | None) -> bool:
        pairs = [(self.bus_id, bus_id), (self.uuid, uuid), (self.index, index)]
        return next((mine == theirs for mine, theirs in pairs if mine is not None and theirs is not None), False)


@dataclass
class Snapshot:
    file: int
    line: int
    form: str
    tag: int | None
    host: str | None
    time: datetime | None
    devices: list[Device] = field(default_factory=list)

    @property
    def pids(self) -> set[int]:
        return {process.pid for device in self.devices for process in device.processes}

    @property
    def uuids(self) -> set[str]:
        return {device.uuid for device in self.devices if device.uuid}


class Gpus:
    def __init__(self, run: Run, files: Mapping[int, str], processes: Processes) -> None:
        machines: list[list[Snapshot]] = []
        for snapshot in _snapshots(run):
            snapshot.host = snapshot.host or _host_of(snapshot, files[snapshot.file], processes)
            home = next((machine for machine in machines if _same_machine(snapshot, machine)), None)
            if home is None:
                machines.append(home := [])
            home.append(snapshot)
        self.all: list[Device] = []
        self._by_snapshot: dict[tuple[int, int], list[Device]] = {}
        only_host = next(iter(processes.hosts)) if len(processes.hosts) == len(machines) == 1 else None
        for number, machine in enumerate(machines):
            host = next((snapshot.host for snapshot in machine if snapshot.host), only_host)
            devices = _merged(machine)
            for device in devices:
                device.host, device.machine = host, number
            self.all += devices
            self._by_snapshot |= {(snapshot.file, snapshot.line): devices for snapshot in machine}
        self._by_rank: dict[int, Device] = {}
        self._place_ranks(processes)

    def of_rank(self, rank: int) -> Device | None:
        return self._by_rank.get(rank)

    def in_snapshot(self, file: int, snapshot: int | None) -> list[Device]:
        return self._by_snapshot.get((file, snapshot or 0), [])

    def at(self, host: str | None, bus_id: str | None) -> Device | None:
        """The one GPU that this can be."""
        found = [gpu for gpu in self.all if bus_id and gpu.bus_id == bus_id and (not host or gpu.host in (host, None))]
        return found[0] if len(found) == 1 else None

    def _place_ranks(self, processes: Processes) -> None:
        by_number: dict[tuple[str | None, str | int | None], Device] = {
            (gpu.host, number): gpu
            for gpu in self.all
            for number in (gpu.bus_id, gpu.index)
            if gpu.host and number is not None
        }
        # A process can hold a stray context on other GPUs; its own is where it uses the most memory.
        by_pid: dict[Process, Device] = {}
        uses = [(used.memory_mib or 0, gpu, used.pid) for gpu in self.all for used in gpu.processes]
        for _, gpu, pid in sorted(uses, key=lambda use: use[0]):
            if process := processes.with_pid(pid, gpu.host):
                by_pid[process] = gpu
        for rank, process in processes.by_rank.items():
            own = by_number.get((process.host, process.bus_id)) or by_pid.get(process)
            if own := own or by_number.get((process.host, process.gpu_index)):
                self._by_rank[rank] = own
                own.ranks.add(rank)


def host_in_name(name: str, hosts: frozenset[str]) -> str | None:
    """A host of the job anywhere in the path, or else what is left of `nvidia-smi-node2.txt` or `node2/dmesg.log`."""
    if named := [
        host
        for host in sorted(hosts)
        if host in name and re.search(rf"(?<![A-Za-z0-9]){re.escape(host)}(?![A-Za-z0-9])", name)
    ]:
        return max(named, key=len)
    path = PurePosixPath(name)
    rest = re.sub(rf"^(?:(?:{_TOOL_WORDS})(?:[-_.]+|$))*|(?:[-_.]+(?:{_TOOL_WORDS}))*$", "", path.name)
    has_tool_name = re.search("smi|dmesg|syslog|kern|topo|dmon", path.name)
    candidate = (rest or path.parent.name) if has_tool_name else ""
    is_host = re.fullmatch(r"[A-Za-z]+[-_]?[0-9]+|ip(?:-[0-9]+){4}", candidate) and not re.fullmatch(
        _NOT_A_HOST, candidate.lower()
    )
    return candidate if is_host and not hosts else None


def _host_of(snapshot: Snapshot, name: str, processes: Processes) -> str | None:
    if snapshot.tag is not None and (printer := processes.by_rank.get(snapshot.tag)):
        return printer.host
    owners = {process.host for pid in snapshot.pids if (process := processes.with_pid(pid, None))}
    return host_in_name(name, processes.hosts) or (owners.pop() if len(owners) == 1 else None)


def _snapshots(run: Run) -> list[Snapshot]:
    if not run.has("gpus"):
        return []
    at = ["file", "snapshot"]
    is_recent = pl.col("snapshot").rank("dense", descending=True).over("file", "rank", "host") <= _SNAPSHOTS_PER_WRITER
    rows = run.scan("gpus").unique([*at, "index", "bus_id", "uuid"], keep="last", maintain_order=True).filter(is_recent)
    snapshots: dict[tuple[int, int], Snapshot] = {}
    for row in rows.sort("file", "line").collect().iter_rows(named=True):
        first = Snapshot(row["file"], row["snapshot"], row["format"], row["rank"], short_host(row["host"]), row["time"])
        place = Place(row["file"], row["line"], row["quote"], row["time"])
        device = Device(place, **{reading: row[reading] for reading in _READINGS})
        snapshots.setdefault((row["file"], row["snapshot"]), first).devices.append(device)
    everywhere: dict[str | None, list[Device]] = defaultdict(list)
    for device in (device for snapshot in snapshots.values() for device in snapshot.devices):
        everywhere[device.uuid].append(device)
    computing = run.scan("gpu_processes").filter(pl.col("type").ne_missing("G"))
    for row in (
        computing.unique([*at, "index", "bus_id", "pid"], keep="last", maintain_order=True)
        .collect()
        .iter_rows(named=True)
    ):
        own = snapshots.get((row["file"], row["snapshot"]))
        # `--query-compute-apps` lists processes apart from their GPUs.
        for device in own.devices if own else everywhere[row["uuid"]] if row["uuid"] else []:
            if device.is_same(row["index"], row["bus_id"], row["uuid"]):
                place = Place(row["file"], row["line"], row["quote"])
                device.processes.append(GpuProcess(row["pid"], row["name"], row["memory_mib"], place))
    return list(snapshots.values())


def _same_machine(new: Snapshot, machine: list[Snapshot]) -> bool:
    host = next((snapshot.host for snapshot in machine if snapshot.host), None)
    if new.host and host:
        return new.host == host
    if any(new.uuids & old.uuids for old in machine):
        return True
    return (new.host or host) is None and all(_may_be_same(new, old) for old in machine[-8:])


def _may_be_same(new: Snapshot, old: Snapshot) -> bool:
    addresses = [{device.bus_id for device in snapshot.devices} - {None} for snapshot in (new, old)]
    if (new.uuids and old.uuids) or (all(addresses) and not addresses[0] & addresses[1]):
        return False
    if new.pids & old.pids:
        return True
    if new.tag != old.tag or (new.form == old.form and new.file != old.file):
        return False
    # Other processes at the same moment mean another host; later, they can be the next job.
    are_apart = new.time and old.time and abs((new.time - old.time).total_seconds()) > 60
    return bool(are_apart or not (new.pids and old.pids))


def _merged(machine: list[Snapshot]) -> list[Device]:
    devices: list[Device] = []
    in_time_order = sorted(machine, key=lambda snapshot: snapshot.time or datetime.min)
    for snapshot in in_time_order:
        for seen in snapshot.devices:
            known = next((gpu for gpu in devices if gpu.is_same(seen.index, seen.bus_id, seen.uuid)), None)
            if known is None:
                devices.append(seen)
                continue
            for reading in _READINGS:
                # `-q` prints no index, so its order gives way to one that was printed.
                is_guess = reading == "index" and snapshot.form in ("query", "xml") and known.index is not None
                if getattr(seen, reading) is not None and not is_guess:
                    setattr(known, reading, getattr(seen, reading))
            known.processes = seen.processes or known.processes
            if seen.memory_used_mib is not None:
                known.place = seen.place
    return sorted(devices, key=lambda gpu: (gpu.index is None, gpu.index or 0))
