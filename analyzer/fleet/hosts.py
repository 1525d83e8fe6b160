"""The hosts to take out of service, and those that only keep turning up."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from math import exp, lgamma
from typing import Literal

from stallscope.analyzer import commands
from stallscope.analyzer.fleet.records import Listed, Record
from stallscope.analyzer.result import Evidence, GpuId
from stallscope.analyzer.wording import counted, some_of

_FEWEST_TIMES = 3
_TIMES_ITS_SHARE = 2
_BY_CHANCE = 0.05  # that any host of a fleet is pointed out
_MOST_EVIDENCE = 3


@dataclass(frozen=True)
class Drain:
    host: str
    gpus: tuple[GpuId, ...]
    faults: tuple[str, ...]  # their signatures
    paths: tuple[str, ...]
    last_seen: str | None
    finished_since: int  # jobs that began on it after that, and finished: it may have been mended
    evidence: tuple[Evidence, ...]  # one line from each of the first paths
    command: str


@dataclass(frozen=True)
class Watch:
    host: str
    reason: Literal["unexplained", "straggler", "host-errors"]
    count: int
    jobs: int  # that ran on it
    expected: float | None  # from its share of all jobs
    paths: tuple[str, ...]
    summary: str


def to_drain(jobs: Sequence[Listed]) -> tuple[Drain, ...]:
    by_host: dict[str, list[Listed]] = defaultdict(list)
    for job in (job for job in jobs if job.record.action == "drain"):
        for host in job.record.culprit_hosts:
            by_host[host].append(job)
    finished: dict[str, list[str]] = defaultdict(list)
    for job in (job for job in jobs if job.record.state == "finished" and by_host):
        for host in by_host.keys() & job.record.hosts:
            finished[host].append(job.record.accounting.started or "")
    found = (_drain(host, own, finished[host]) for host, own in by_host.items())
    return tuple(sorted(found, key=lambda each: (-len(each.paths), each.host)))


def _drain(host: str, jobs: list[Listed], finished: list[str]) -> Drain:
    jobs = sorted(jobs, key=lambda job: job.record.evidence is None)
    records = [job.record for job in jobs]
    gpus = {
        gpu.bus_id or gpu.uuid or gpu.index: gpu for r in records for gpu in r.culprit_gpus if gpu.host in (host, None)
    }
    last = max(filter(None, (record.accounting.ended for record in records)), default=None)
    faults = tuple(dict.fromkeys(record.signature for record in records))
    is_kubernetes = any(record.accounting.scheduler == "kubernetes" for record in records)
    return Drain(
        host,
        tuple(gpus.values()),
        faults,
        tuple(job.path for job in jobs),
        last,
        sum(started > last for started in finished) if last else 0,
        tuple(record.evidence for record in records[:_MOST_EVIDENCE] if record.evidence),
        commands.cordon(host) if is_kubernetes else commands.slurm_drain(host, f"stallscope: {records[0].cause}"),
    )


def to_watch(jobs: Sequence[Listed], drained: Sequence[Drain]) -> tuple[Watch, ...]:
    placed = [job for job in jobs if job.record.hosts]
    runs = Counter(host for job in placed for host in job.record.hosts)
    found = (*_unexplained(placed, runs), *_late(placed, runs), *_with_errors(placed, runs))
    taken = {each.host for each in drained}
    return tuple(sorted((each for each in found if each.host not in taken), key=lambda each: (-each.count, each.host)))


def _unexplained(jobs: Sequence[Listed], runs: Counter[str]) -> Iterator[Watch]:
    def is_unexplained(record: Record) -> bool:
        is_a_riddle = record.cause == "inconclusive" or record.kind in ("node-failure", "sigkill", "unreported")
        return record.state == "failed" and is_a_riddle

    failed = [job for job in jobs if is_unexplained(job.record)]
    paths = _paths_by_host((job.path, job.record.hosts) for job in failed)
    sizes, slots = Counter(len(job.record.hosts) for job in failed), runs.total()
    for host, own in paths.items():
        # A large job is likelier to fail, and to have any one host.
        expected = sum(count * min(1, size * runs[host] / slots) for size, count in sizes.items())
        if _stands_out(len(own), expected, len(runs) * _tail(len(own), runs[host], len(failed), len(jobs))):
            summary = f"{host} was in {len(own)} of {counted(len(failed), 'unexplained failure')}"
            yield _watch(host, "unexplained", own, runs[host], expected, summary)


def _late(jobs: Sequence[Listed], runs: Counter[str]) -> Iterator[Watch]:
    paths = _paths_by_host((job.path, set(job.record.late_hosts) & set(job.record.hosts)) for job in jobs)
    total, slots = sum(map(len, paths.values())), runs.total()
    for host, own in paths.items():
        expected = total * runs[host] / slots
        if _stands_out(len(own), expected, len(runs) * _tail(len(own), runs[host], total, slots)):
            yield _watch(host, "straggler", own, runs[host], expected, f"{host} had the straggler {len(own)} times")


def _with_errors(jobs: Sequence[Listed], runs: Counter[str]) -> Iterator[Watch]:
    """Faults of a host that do not, each by itself, call for a drain."""
    own = [job for job in jobs if job.record.is_of_a_host]
    causes = {job.path: job.record.cause for job in own}
    for host, paths in _paths_by_host(
        (j.path, j.record.culprit_hosts) for j in own if len(j.record.culprit_hosts) == 1
    ).items():
        if len(paths) >= max(2, _TIMES_ITS_SHARE * len(own) * runs[host] / runs.total()):
            summary = f"{host} was the only culprit {len(paths)} times, for {some_of(map(causes.__getitem__, paths))}."
            yield Watch(host, "host-errors", len(paths), max(runs[host], len(paths)), None, tuple(paths), summary)


def _paths_by_host(jobs: Iterable[tuple[str, Iterable[str]]]) -> dict[str, list[str]]:
    paths = defaultdict(list)
    for path, hosts in jobs:
        for host in hosts:
            paths[host].append(path)
    return paths


def _watch(
    host: str, reason: Literal["unexplained", "straggler"], paths: list[str], jobs: int, expected: float, summary: str
) -> Watch:
    summary += f"; {expected:.1f} would be expected by chance."
    return Watch(host, reason, len(paths), jobs, round(expected, 2), tuple(paths), summary)


def _stands_out(count: int, expected: float, chance: float) -> bool:
    return count >= max(_FEWEST_TIMES, _TIMES_ITS_SHARE * expected) and chance < _BY_CHANCE


def _tail(least: int, marked: int, drawn: int, total: int) -> float:
    """The chance of at least so many marked ones among those drawn: Fisher's exact test."""

    def ways(n: int, k: int) -> float:
        return lgamma(n + 1) - lgamma(k + 1) - lgamma(n - k + 1)

    counts = range(max(least, drawn + marked - total), min(marked, drawn) + 1)
    return sum(exp(ways(marked, k) + ways(total - marked, drawn - k) - ways(total, drawn)) for k in counts)
