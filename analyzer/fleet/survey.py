"""The JSON report on many jobs."""

from dataclasses import dataclass

from stallscope.analyzer.fleet.hosts import Drain, Watch
from stallscope.analyzer.fleet.incidents import Incident, Totals
from stallscope.analyzer.result import Diagnosis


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
    summary: str
    totals: Totals
    incidents: tuple[Incident, ...]
    drain: tuple[Drain, ...]
    watch: tuple[Watch, ...]
