"""Trouble that the kernel or nvidia-smi reports, and how closely it is tied to this job.

The kernel's buffer covers the whole uptime, so an Xid may be weeks old and a killed process may be anyone's.
"""

import re
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Literal

from stallscope.analyzer import wording
from stallscope.analyzer.catalogue import xids
from stallscope.analyzer.facts.exits import SIGKILL
from stallscope.analyzer.facts.job import Job
from stallscope.analyzer.printed.events import Event
from stallscope.analyzer.printed.places import Place
from stallscope.analyzer.printed.snapshots import Device
from stallscope.analyzer.result import Confidence, GpuId
from stallscope.analyzer.rules.claims import Cited, Claim
from stallscope.analyzer.who.machines import host_in_name

Tie = Literal["tied", "possible", "unrelated"]

# Logs carry local times with no zone, so two clocks can differ by this much.
_ZONE_SLACK = timedelta(hours=15)
_RECENT = timedelta(hours=1)
_WORKER_NAMES = re.compile(r"(?i)python|pt_|train|torch|horovod|ray|java|mpi|orted|main")
_ALERTS = {  # alert: (is severe, what nvidia-smi shows)
    "uncorrectable-ecc": (True, "uncorrectable memory errors since the driver was loaded"),
    "remap-failed": (True, "that remapping a bad memory row failed"),
    "unreachable": (True, "that the GPU is lost"),
    "unreadable": (True, "ERR! in place of its readings"),
    "needs-reset": (True, "that the GPU needs a reset"),
    "remap-pending": (False, "bad memory that waits for a reset to be retired"),
    "thermal-slowdown": (False, "a thermal slowdown"),
    "power-brake": (False, "a power brake slowdown"),
    "hardware-slowdown": (False, "a hardware slowdown"),
}


@dataclass(frozen=True)
class Trouble:
    claim: Claim
    tie: Tie
    is_severe: bool
    has_log: bool  # whether the input holds anything of a job


@dataclass(frozen=True)
class _Report:
    cause: str
    kind: str
    what: str
    place: Place
    is_severe: bool
    is_sure: bool = False
    host: str | None = None
    gpu: GpuId | None = None
    ranks: frozenset[int] = frozenset()
    is_own_pid: bool = False
    is_bystander: bool = False
    advice: str | None = None


def troubles(job: Job) -> list[Trouble]:
    """The most telling first."""
    if not job.is_last:
        return []
    uuids = {(event.place.file, event.bus_id): event.detail for event in job.on("gpu-uuid")}
    reports = [report for event in job.in_role("host") if (report := _from_event(job, event, uuids))]
    reports += _from_alerts(job)
    if not reports:
        return []
    context = _Context(job)
    groups: dict[tuple[str, Tie, bool], list[_Report]] = defaultdict(list)
    for report in reports:
        groups[report.cause, context.tie(report), report.is_severe].append(report)
    found = [
        Trouble(_claim(job, group, tie, context.has_log), tie, severe, context.has_log)
        for (_, tie, severe), group in groups.items()
    ]
    return sorted(found, key=lambda trouble: (not trouble.is_severe, trouble.claim.cause != "gpu-fault"))


def _from_event(job: Job, event: Event, uuids: dict[tuple[int, str | None], str | None]) -> _Report | None:
    message = event.message
    host = event.host or host_in_name(job.files[event.place.file], job.processes.hosts)
    process = job.processes.with_pid(event.pid, host)
    report = _Report(
        message.cause or "", message.kind or "", message.meaning, event.place, message.sure, message.sure, host
    )
    if event.topic == "xid":
        number, weight, meaning = xids.judge(int(event.code or 0), event.text)
        if weight == "consequence":
            return None
        report = replace(
            report,
            what=f"The driver reported Xid {number}: {meaning}.",
            is_severe=weight == "hardware",
            is_sure=weight == "hardware",
        )
        if weight == "application":
            advice = (
                "This Xid is usually the job's own bug: rerun with CUDA_LAUNCH_BLOCKING=1. Suspect the GPU only if "
                "it recurs there with other jobs."
            )
            report = replace(report, cause="rank-crash", kind="cuda-error", advice=advice)
    elif event.topic == "oom-kill":
        is_worker = bool(process or _WORKER_NAMES.search(event.detail or ""))
        what = f"The kernel's OOM killer ended {event.detail} (pid {event.pid}) because host memory ran out."
        report = replace(report, what=what, is_severe=is_worker, is_bystander=not is_worker)
    elif message.kind == "nvswitch":
        report = replace(report, is_severe=True)
    ranks: Collection[int | None] = [process.rank] if process else []
    if event.bus_id:
        host = host or (process.host if process else None)
        users = [p for p in job.processes.all if p.bus_id == event.bus_id and host in (None, p.host)]
        # Hosts of one model share their bus ids, so the only snapshot at hand need not be of this host.
        device = job.gpus.at(host, event.bus_id) if host or len(job.processes.hosts) < 2 or len(users) == 1 else None
        host = host or (device.host if device else None) or (users[0].host if len(users) == 1 else None)
        ranks = ranks or (device.ranks if device else None) or {p.rank for p in users if p.host == host}
        uuid = uuids.get((event.place.file, event.bus_id)) or (device.uuid if device else None)
        index = device.index if device else next((p.gpu_index for p in users if p.host == host), None)
        report = replace(report, gpu=GpuId(host, index, event.bus_id, uuid))
    known = frozenset(rank for rank in ranks if rank is not None)
    return replace(
        report, host=host, ranks=known, is_own_pid=process is not None, advice=report.advice or message.advice
    )


def _from_alerts(job: Job) -> list[_Report]:
    alerts = job.run.table("gpu_alerts").unique(["file", "snapshot", "index", "bus_id", "alert"], maintain_order=True)
    reports = []
    for row in alerts.tail(4096).iter_rows(named=True):
        is_severe, shown = _ALERTS[row["alert"]]
        near: list[Device] = job.gpus.in_snapshot(row["file"], row["snapshot"])
        device = next((gpu for gpu in near if gpu.is_same(row["index"], row["bus_id"], None)), None)
        report = _Report(
            "gpu-fault",
            row["alert"],
            f"nvidia-smi shows {shown}.",
            Place.of(row),
            is_severe,
        )
        if device:
            report = replace(report, host=device.host, gpu=device.id, ranks=frozenset(device.ranks))
        reports.append(report)
    return sorted(reports, key=lambda report: list(_ALERTS).index(report.kind))


class _Context:
    def __init__(self, job: Job) -> None:
        self._job = job
        own = [event for event in job.events if event.role not in ("host", "harmless") and event.topic != "gpu-uuid"]
        kernel_files = {event.place.file for event in job.in_role("host")}
        marks = [
            mark
            for mark in (*job.progress.first, *job.progress.recent)
            if mark.rank is not None or mark.place.file not in kernel_files
        ]
        places = [*(e.place for e in own), *(mark.place for mark in marks), *(w.place for w in job.warnings.all)]
        self.has_log = bool(places or job.processes.all or job.timeline)
        self._began = min((place.time for place in places if place.time), default=None)
        failures = [e for e in own if e.topic == "cuda-error" or e.message.cause == "gpu-fault"]
        self._has_cuda_error = any(not job.outlived(event) for event in failures)
        self._killed = [ended for ended in job.exits if ended.signal == SIGKILL]
        self._all_gpus_known = (
            job.world_size is not None and sum(p.bus_id is not None for p in job.processes.all) >= job.world_size
        )
        self._all_hosts_known = job.world_size is not None and len(job.processes.by_rank) >= job.world_size

    def tie(self, report: _Report) -> Tie:
        job = self._job
        if not self.has_log:
            return "possible"
        is_stale = report.place.time and self._began and report.place.time < self._began - _ZONE_SLACK
        elsewhere = self._all_hosts_known and report.host is not None and report.host not in job.processes.hosts
        unused = (
            self._all_gpus_known and report.gpu and not any(p.bus_id == report.gpu.bus_id for p in job.processes.all)
        )
        if job.finish or is_stale or elsewhere or unused or report.is_bystander:
            return "unrelated"
        if report.is_own_pid:
            return "tied"
        if report.ranks & job.suspects:
            is_early = report.place.time and self._began and report.place.time < self._began - _RECENT
            return "possible" if is_early else "tied"
        if report.cause == "host-oom":
            is_alive = job.hang is not None and job.hang.from_warnings  # the stall check needs every rank
            return "tied" if self._killed else "unrelated" if is_alive else "possible"
        if report.gpu and report.ranks and job.suspects:
            return "unrelated"  # its rank is alive, and waits like the others
        return "tied" if report.cause == "gpu-fault" and self._has_cuda_error else "possible"


def _claim(job: Job, reports: list[_Report], tie: Tie, has_log: bool) -> Claim:
    first = reports[0]
    gpus = tuple(dict.fromkeys(report.gpu for report in reports if report.gpu))
    hosts = tuple(sorted({report.host for report in reports if report.host}))
    ranks = frozenset().union(*(report.ranks for report in reports))
    if first.cause == "host-oom" and tie == "tied" and not ranks:
        ranks = next((ended.ranks for ended in job.exits if ended.signal == SIGKILL), ranks)
    names = wording.some_of(f"GPU {gpu.bus_id if gpu.index is None else gpu.index}" for gpu in gpus)
    where = [names, f"on {wording.some_of(hosts)}" if hosts else "", f"({wording.name_ranks(ranks)})" if ranks else ""]
    subject = wording.capitalized(" ".join(filter(None, where)))
    doubt = {
        "tied": "",
        "possible": " Nothing in the input ties this to the job's own processes." if has_log else "",
        "unrelated": " It does not fit this job's time, processes or outcome.",
    }[tie]
    confidence: Confidence = "medium" if first.is_severe or not has_log else "low"
    if first.is_severe and (tie == "tied" or (first.is_sure and not has_log)):
        confidence = "high"
    distinct = {report.what: report for report in reversed(reports)}
    return Claim(
        cause=first.cause,
        kind=first.kind,
        summary=f"{subject}{': ' if subject else ''}{first.what}{doubt}",
        evidence=tuple(Cited(report.place) for report in sorted(distinct.values(), key=reports.index)[:3]),
        confidence=confidence,
        ranks=ranks,
        hosts=hosts,
        gpus=gpus,
        advice=(first.advice,) if first.advice else (),
        otherwise="contributing",
    )
