"""What many jobs show together."""

from collections.abc import Sequence
from dataclasses import dataclass

from stallscope.analyzer.fleet import hosts
from stallscope.analyzer.fleet.hosts import Drain, Watch
from stallscope.analyzer.fleet.incidents import Incident, Totals, incidents, totals
from stallscope.analyzer.fleet.records import Listed
from stallscope.analyzer.wording import amount, counted, some_of


@dataclass(frozen=True)
class Overview:
    summary: str
    totals: Totals
    incidents: tuple[Incident, ...]
    drain: tuple[Drain, ...]
    watch: tuple[Watch, ...]


def overview(jobs: Sequence[Listed]) -> Overview:
    counts, drain = totals(jobs), hosts.to_drain(jobs)
    failed = [job.record for job in jobs if job.record.state == "failed"]
    parts = [f"{len(failed):,} of {counted(len(jobs), 'job')} failed"]
    if len(failed) > 1:
        parts[0] += f", in {counted(len({each.fingerprint for each in failed}), 'distinct incident')}"
    if counts.gpu_hours is not None:
        parts.append("at least " * bool(counts.jobs_without_gpu_hours) + f"{amount(counts.gpu_hours)} GPU-hours")
    if drain:
        parts.append(f"drain {some_of(each.host for each in drain)}")
    if unplaced := sum(job.record.action == "drain" and not job.record.culprit_hosts for job in jobs):
        parts.append(f"the host is not known for {counted(unplaced, 'hardware fault')}")
    return Overview("; ".join(parts), counts, incidents(jobs), drain, hosts.to_watch(jobs, drain))
