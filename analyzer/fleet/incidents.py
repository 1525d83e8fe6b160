"""Jobs with one fingerprint are one incident."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from stallscope.analyzer.fleet.records import Listed
from stallscope.analyzer.result import Accounting

_SURENESS = {"low": 0, "medium": 1, "high": 2}


@dataclass(frozen=True)
class Cost:
    """Sums over the jobs for which each is known, or None if it is known for none."""

    gpu_hours: float | None
    hung_gpu_hours: float | None
    gpu_hours_since_checkpoint: float | None
    jobs_without_gpu_hours: int


@dataclass(frozen=True)
class Incident(Cost):
    fingerprint: str
    signature: str
    cause: str
    action: str
    count: int
    failed: int  # the others had the fault, and did not fail
    paths: tuple[str, ...]
    first_seen: str | None
    last_seen: str | None
    example: str  # the path of the job that the next two are from
    summary: str
    first_step: str | None


@dataclass(frozen=True)
class Totals(Cost):
    """The cost is that of the jobs that failed."""

    jobs: int
    failed: int
    troubled: int
    finished: int
    unknown: int


def totals(jobs: Sequence[Listed]) -> Totals:
    states = Counter(job.record.state for job in jobs)
    counts = (states["failed"], states["troubled"], states["finished"], states["unknown"])
    return Totals(*_cost([job for job in jobs if job.record.state == "failed"]), len(jobs), *counts)


def incidents(jobs: Iterable[Listed]) -> tuple[Incident, ...]:
    """Hardware first, and then the most frequent."""
    groups: dict[str, list[Listed]] = defaultdict(list)
    for job in jobs:
        if incident := job.record.incident:
            groups[incident].append(job)
    found = map(_incident, groups.values())
    return tuple(
        sorted(found, key=lambda i: (i.action != "drain", -i.failed, -i.count, -(i.gpu_hours or 0), i.signature))
    )


def _incident(jobs: list[Listed]) -> Incident:
    example = max(jobs, key=lambda job: (_SURENESS[job.record.confidence], job.record.accounting.ended or ""))
    record, times = example.record, sorted(filter(None, (job.record.accounting.ended for job in jobs)))
    return Incident(
        *_cost(jobs),
        record.fingerprint,
        record.signature,
        record.cause,
        record.action,
        len(jobs),
        sum(job.record.state == "failed" for job in jobs),
        tuple(job.path for job in jobs),
        times[0] if times else None,
        times[-1] if times else None,
        example.path,
        record.summary,
        record.first_step,
    )


def _cost(jobs: Sequence[Listed]) -> tuple[float | None, float | None, float | None, int]:
    sized = [each for job in jobs if (each := job.record.accounting).gpus]

    def hours(seconds_of: Callable[[Accounting], float | None]) -> float | None:
        known = [(each.gpus or 0) * seconds for each in sized if (seconds := seconds_of(each)) is not None]
        return round(sum(known) / 3600, 4) if known else None

    return (
        hours(lambda each: each.elapsed_seconds),
        hours(lambda each: each.hung_seconds),
        hours(lambda each: each.seconds_since_checkpoint),
        len(jobs) - sum(each.elapsed_seconds is not None for each in sized),
    )
