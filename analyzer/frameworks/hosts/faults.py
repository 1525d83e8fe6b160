"""Trouble that the kernel or nvidia-smi reports. The kernel's buffer covers the whole uptime, so an Xid may be old."""

import re
from collections.abc import Collection

import polars as pl
from msgspec.structs import replace

from stallscope.analyzer.catalogue import xids
from stallscope.analyzer.evidence.model import HostEvent
from stallscope.analyzer.frameworks.hosts.job_time import job_time
from stallscope.analyzer.identity.machines import host_in_name
from stallscope.analyzer.identity.roster import Roster
from stallscope.analyzer.records import allocation
from stallscope.analyzer.records.events import Event
from stallscope.analyzer.records.locations import Location
from stallscope.analyzer.records.output import Output
from stallscope.analyzer.records.secrets import masked_rows
from stallscope.analyzer.records.snapshots import Device
from stallscope.analyzer.result import GpuId

_SNAPSHOT_SECONDS = 15 * 3600  # people run nvidia-smi when they come back to a failed job
_WORKER_NAMES = re.compile(r"(?i)python|pt_|train|torch|horovod|ray|java|mpi|orted|main")
_BY_WEIGHT: dict[xids.Weight, tuple[str, str]] = {
    "application": ("rank-crash", "cuda-error"),
    "contained": ("gpu-fault", "contained"),
    "handled": ("gpu-fault", "xid-notice"),
    "driver": ("version-mismatch", "driver"),
}
_RESET = "Reset that GPU (`nvidia-smi -r -i GPU`), or reboot the host."
_AMD_RESET = "Reset that GPU (`amd-smi reset --gpureset --gpu GPU`), or reboot the host."
_REBOOT = "Reboot the host; `dmesg -T | grep Xid` shows what happened to the GPU."
_POWER = "Have that host's power supplies and the GPU's power cables checked."
_COOLING = "Have that GPU's fans, airflow and heat sink checked."
_FABRIC = (
    "Run the job without that host. Give whoever runs the NVLink switches the Fabric section of `nvidia-smi -q`, and "
    "the output of `nvidia-smi nvlink -e`."
)
_ALERTS = {  # alert: (is severe, what nvidia-smi shows, advice)
    "uncorrectable-ecc": (True, "uncorrectable memory errors since the driver was loaded", _RESET),
    "remap-failed": (True, "that remapping a bad memory row failed", "Have that GPU replaced."),
    "unrepairable-memory": (True, "bad memory that the GPU cannot repair", "Have that GPU replaced."),
    "unreachable": (True, "that the GPU is lost", _REBOOT),
    "unreadable": (True, "ERR! in place of its readings", _REBOOT),
    "needs-reset": (True, "that the GPU needs a reset", _RESET),
    "fabric-unhealthy": (True, "that the GPU's part of the NVLink fabric is unhealthy", _FABRIC),
    "remap-pending": (False, "bad memory that waits for a reset to be retired", _RESET),
    "repair-pending": (False, "a faulty part of the GPU that waits for a reset to be repaired", _RESET),
    "sram-threshold": (False, "more SRAM errors over the GPU's life than its limit", "Have that GPU tested."),
    "thermal-slowdown": (False, "a thermal slowdown", _COOLING),
    "power-brake": (False, "a power brake slowdown", _POWER),
    "hardware-slowdown": (False, "a hardware slowdown", "Have that GPU's cooling and power checked."),
}


def host_events(output: Output, roster: Roster) -> list[HostEvent]:
    uuids = {(event.location.file, event.bus_id): event.detail for event in output.events.about("gpu-uuid")}
    found = [each for event in _host_lines(output) if (each := _from_event(output, roster, event, uuids))]
    if not (found := found + _from_alerts(output, roster)):
        return []
    locations, processes = _of_the_job(output), roster.processes
    if not (locations or processes.all or output.timeline):
        return [replace(each, is_alone=True, fits_the_job=True) for each in found]
    given = allocation.of(output.run)
    time, bus_ids = job_time(output, locations, given), [process.bus_id for process in processes.all if process.bus_id]
    size, hosts = roster.world_size or len(processes.all) + 1, {*processes.hosts, *given.hosts}
    are_all_hosts = roster.has_all_hosts or (given.scheduler == "slurm" and bool(given.hosts))

    def placed(each: HostEvent) -> HostEvent:
        is_elsewhere = are_all_hosts and each.host is not None and each.host not in hosts
        address = each.gpu.bus_id if each.gpu else None  # `dmon` prints none
        is_unused = len(bus_ids) >= size and each.gpu is not None and address not in bus_ids
        is_unused &= address is not None or not each.ranks
        fits = each.fits_the_job and not (is_elsewhere or is_unused)
        slack = [_SNAPSHOT_SECONDS] if each.is_of_a_snapshot else []
        when = time.when(each.location, *slack) if time else "unknown"
        return replace(each, fits_the_job=fits, is_on_its_host=each.host in hosts, when=when)

    return list(map(placed, found))


def _host_lines(output: Output) -> list[Event]:
    """Without Fabric Manager's failure to start on a host where it found no NVSwitch, which needs none."""
    without_switches = {(event.location.file, event.host) for event in output.events.about("kernel.no-switch")}
    return [
        event
        for event in output.events.in_role("host")
        if not (event.is_about("kernel.fabric-stopped") and (event.location.file, event.host) in without_switches)
    ]


def _of_the_job(output: Output) -> list[Location]:
    events, progress = output.events, output.progress
    own = [event for event in events.all if event.role not in ("host", "harmless") and not event.is_about("gpu-uuid")]
    kernel_files = {event.location.file for event in events.in_role("host")}
    steps = [
        m for m in (*progress.first, *progress.recent) if m.rank is not None or m.location.file not in kernel_files
    ]
    warnings = output.tables["waits"].head(1).iter_rows(named=True)
    return [*(event.location for event in own), *(mark.location for mark in steps), *map(Location.of, warnings)]


def _from_event(
    output: Output, roster: Roster, event: Event, uuids: dict[tuple[int, str | None], str | None]
) -> HostEvent | None:
    message = event.message
    host = event.host or host_in_name(output.files.names[event.location.file], roster.processes.hosts)
    process = roster.processes.with_pid(event.pid, host)
    report = HostEvent(
        message.cause or "", message.kind or "", event.meaning, event.location, message.sure, message.sure, host
    )
    if event.is_about("xid"):
        number, xid = xids.judge(int(event.code or 0), event.text)
        if xid.weight == "consequence":
            return None
        cause, kind = _BY_WEIGHT.get(xid.weight, (report.cause, report.kind))
        is_severe, what = xid.weight in ("hardware", "contained"), f"The driver reported Xid {number}: {xid.meaning}."
        report = HostEvent(
            cause, kind, what, event.location, is_severe, is_severe, host, advice=(xid.advice,), xid=str(number)
        )
    elif event.is_about("oom-kill"):
        is_worker = bool(process or _WORKER_NAMES.search(event.detail or ""))
        what = f"Linux's OOM killer ended {event.detail} (pid {event.pid}) because host memory ran out."
        report = replace(report, description=what, is_severe=is_worker, fits_the_job=is_worker)
    elif message.kind == "nvswitch":
        report = replace(report, is_severe=True)
    ranks: Collection[int | None] = [process.rank] if process else []
    if event.bus_id:
        host = host or (process.host if process else None)
        users = [p for p in roster.processes.all if p.bus_id == event.bus_id and host in (None, p.host)]
        # Hosts of one model share their bus ids, so the only snapshot or rank at hand need not be of this host.
        is_the_only = len(users) == 1 and roster.has_all_bus_ids
        is_clear = host or is_the_only or roster.only_host or not (roster.ranks or roster.processes.hosts)
        device = roster.gpus.at(host, event.bus_id) if is_clear else None
        host = host or (device.host if device else None) or (users[0].host if is_the_only else None)
        ranks = ranks or (device.ranks if device else None) or {p.rank for p in users if p.host == host}
        uuid = uuids.get((event.location.file, event.bus_id)) or (device.uuid if device else None)
        index = device.index if device else next((p.gpu_index for p in users if p.host == host), None)
        report = replace(report, gpu=GpuId(host, index, event.bus_id, uuid))
    known = frozenset(rank for rank in ranks if rank is not None)
    return replace(report, host=host, ranks=known, is_own_pid=process is not None, advice=report.advice or event.advice)


def _from_alerts(output: Output, roster: Roster) -> list[HostEvent]:
    alerts = output.run.table("gpu_alerts").unique(
        ["file", "snapshot", "index", "bus_id", "alert"], maintain_order=True
    )
    if alerts.is_empty():
        return []
    times = output.run.scan("gpus").group_by("file", "snapshot").agg(pl.col("time", "format").max()).collect()
    alerts, reports = alerts.join(times, on=["file", "snapshot"], how="left", maintain_order="left"), []
    for row in masked_rows(alerts.tail(4096)).iter_rows(named=True):
        is_severe, shown, advice = _ALERTS[row["alert"]]
        tool, advice = ("amd-smi", _AMD_RESET) if row["format"] == "amd-smi" else ("nvidia-smi", advice)
        near: list[Device] = roster.gpus.in_snapshot(row["file"], row["snapshot"])
        device = next((gpu for gpu in near if gpu.is_same(row["index"], row["bus_id"], None)), None)
        report = HostEvent(
            "gpu-fault",
            row["alert"],
            f"{tool} shows {shown}.",
            Location.of(row),
            is_severe,
            advice=(advice,),
            is_of_a_snapshot=True,
        )
        if device:
            report = replace(report, host=device.host, gpu=device.id, ranks=frozenset(device.ranks))
        reports.append(report)
    return sorted(reports, key=lambda report: list(_ALERTS).index(report.kind))
