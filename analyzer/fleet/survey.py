"""The JSON report on many jobs, with the hosts and GPUs that were named in more than one."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from stallscope.analyzer.fleet.hosts import Drain, Watch
from stallscope.analyzer.fleet.incidents import Incident, Totals
from stallscope.analyzer.fleet.overview import Overview
from stallscope.analyzer.result import SCHEMA_VERSION, Diagnosis, GpuId


@dataclass(frozen=True)
class Offender:
    host: str | None
    gpu: GpuId | None  # None where the entry is about the whole host
    count: int
    paths: tuple[str, ...]
    causes: tuple[str, ...]


@dataclass(frozen=True)
class Unreadable:
    path: str
    error: str


@dataclass(frozen=True)
class Survey:
    schema_version: int
    reports: tuple[Diagnosis, ...]
    paths: tuple[str, ...]  # of the reports, in their order
    unreadable: tuple[Unreadable, ...]
    repeat_offenders: tuple[Offender, ...]
    summary: str
    totals: Totals
    incidents: tuple[Incident, ...]
    drain: tuple[Drain, ...]
    watch: tuple[Watch, ...]


def survey(jobs: Sequence[tuple[str, Diagnosis]], unreadable: Sequence[Unreadable], overview: Overview) -> Survey:
    hosts: dict[str, list[int]] = defaultdict(list)
    gpus: list[tuple[list[GpuId], list[int]]] = []
    blamed = [(gpu, number) for number, (_, each) in enumerate(jobs) for gpu in each.verdict.culprit_gpus]
    for gpu, number in sorted(blamed, key=lambda entry: entry[0].uuid is None):
        known = next((group for group in gpus if any(_is_same(gpu, seen) for seen in group[0])), None)
        if known is None:
            gpus.append(known := ([], []))
        known[0].append(gpu)
        known[1].append(number)
    for number, (_, each) in enumerate(jobs):
        for host in each.verdict.culprit_hosts:
            hosts[host].append(number)

    def offender(host: str | None, gpu: GpuId | None, numbers: list[int]) -> Offender:
        own = [jobs[number] for number in sorted(set(numbers))]
        causes = tuple(dict.fromkeys(each.verdict.cause for _, each in own))
        return Offender(host, gpu, len(own), tuple(path for path, _ in own), causes)

    found = [offender(host, None, numbers) for host, numbers in hosts.items()]
    found += [offender(sightings[0].host, sightings[0], numbers) for sightings, numbers in gpus]
    repeated = sorted((each for each in found if each.count > 1), key=lambda each: (-each.count, each.host or ""))
    reports, paths = tuple(each for _, each in jobs), tuple(path for path, _ in jobs)
    return Survey(SCHEMA_VERSION, reports, paths, tuple(unreadable), tuple(repeated), **vars(overview))


def _is_same(one: GpuId, other: GpuId) -> bool:
    """A UUID follows a card to another host, and tells a replaced card from the one before."""
    if one.uuid and other.uuid:
        return one.uuid == other.uuid
    if one.host is None or one.host != other.host:
        return False
    return (
        one.bus_id == other.bus_id
        if one.bus_id and other.bus_id
        else one.index is not None and one.index == other.index
    )
