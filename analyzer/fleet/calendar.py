"""Jobs by the day on which they ended."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, timedelta

from stallscope.analyzer.fleet.records import Listed

_MOST_DAYS = 90
_MOST_CAUSES = 6
_MOST_HOSTS = 12
_MOST_DAYS_OF_HOSTS = 21


@dataclass(frozen=True)
class Cell:
    jobs: int
    failed: int
    named: int  # as the culprit of a fault that is a host's own


@dataclass(frozen=True)
class Calendar:
    days: list[str]
    by_cause: dict[str, list[int]]  # failed jobs
    other_causes: list[str]  # that count as `other`
    undated: int  # failed jobs that are on none of the days
    host_days: list[str]
    by_host: dict[str, list[Cell]]
    hosts_with_failures: int


def of(jobs: Sequence[Listed]) -> Calendar:
    dated = [(job.record.accounting.ended[:10], job.record) for job in jobs if job.record.accounting.ended]
    days = _days(sorted({day for day, _ in dated}))
    failed = [(day, record) for day, record in dated if record.state == "failed" and day >= days[0]]
    causes = [cause for cause, _ in Counter(record.cause for _, record in failed).most_common()]
    shown = causes[:_MOST_CAUSES] + ["other"] * (len(causes) > _MOST_CAUSES)
    counts = Counter((day, record.cause if record.cause in shown else "other") for day, record in failed)
    host_days = days[-_MOST_DAYS_OF_HOSTS:]
    failed = [(day, record) for day, record in failed if day >= host_days[0]]
    named = Counter((host, day) for day, record in failed if record.is_of_a_host for host in record.culprit_hosts)
    broken = Counter((host, day) for day, record in failed for host in {*record.hosts, *record.culprit_hosts})
    ran = Counter((host, day) for day, record in dated if day >= host_days[0] for host in record.hosts)
    weights = Counter[str]()
    for (host, day), count in broken.items():
        weights[host] += count + len(failed) * named[host, day]
    hosts = sorted(weights, key=lambda host: (-weights[host], host))[:_MOST_HOSTS]
    return Calendar(
        days,
        {cause: [counts[day, cause] for day in days] for cause in shown},
        causes[_MOST_CAUSES:],
        sum(job.record.state == "failed" for job in jobs) - counts.total(),
        host_days,
        {
            h: [Cell(max(ran[h, day], broken[h, day]), broken[h, day], named[h, day]) for day in host_days]
            for h in hosts
        },
        len(weights),
    )


def _days(seen: list[str]) -> list[str]:
    """Every day from the first to the last, or if they are far apart only those with a job."""
    if not seen or (span := (date.fromisoformat(seen[-1]) - date.fromisoformat(seen[0])).days) >= _MOST_DAYS:
        return seen[-_MOST_DAYS:]
    return [str(date.fromisoformat(seen[0]) + timedelta(number)) for number in range(span + 1)]
