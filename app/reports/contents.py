"""What a report is made from."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from typing import TYPE_CHECKING

from stallscope.analyzer import Diagnosis
from stallscope.analyzer.result import SCHEMA_VERSION

if TYPE_CHECKING:  # one job's plain report needs none of them
    from stallscope.analyzer.digest.model import Digest
    from stallscope.analyzer.explore.log_search import LogLine
    from stallscope.analyzer.explore.model import Details
    from stallscope.analyzer.explore.span_window import SpanWindow
    from stallscope.analyzer.fleet.overview import Overview
    from stallscope.analyzer.fleet.records import Listed
    from stallscope.analyzer.fleet.survey import Survey, Unreadable


@dataclass(frozen=True)
class Excerpt:
    file: str
    line: int
    lines: tuple[LogLine, ...]


@dataclass(frozen=True)
class Illustrations:
    details: Details
    excerpts: tuple[Excerpt, ...]
    spans: SpanWindow | None


@dataclass(frozen=True)
class JobReport:
    name: str
    diagnosis: Diagnosis
    hosts: tuple[str, ...] = ()  # every name in the input, for redaction
    illustrations: Illustrations | None = None  # a redacted report has none
    title: str = ""  # of a stored run, whose path says nothing
    digest: Digest | None = None


@dataclass(frozen=True)
class Contents:
    jobs: tuple[JobReport, ...]
    is_survey: bool = False  # otherwise there is one job
    unreadable: tuple[Unreadable, ...] = ()
    has_own_fault: bool = False  # stallscope failed on one of them
    is_verbose: bool = False

    @cached_property
    def listed(self) -> list[Listed]:
        """A name lacks the folders that all have."""
        from stallscope.analyzer.fleet.records import Listed, Record

        levels = zip(*(job.name.rstrip("/").split("/")[:-1] for job in self.jobs), strict=False)
        shared = sum(len(names[0]) + 1 for names in takewhile(lambda names: len(set(names)) == 1, levels))
        return [Listed(job.name, job.title or job.name[shared:], Record.of(job.diagnosis)) for job in self.jobs]

    @cached_property
    def overview(self) -> Overview:
        from stallscope.analyzer.fleet.overview import overview

        return overview(self.listed)

    @cached_property
    def survey(self) -> Survey:
        from stallscope.analyzer.fleet.survey import Survey

        reports, paths = tuple(job.diagnosis for job in self.jobs), tuple(job.name for job in self.jobs)
        return Survey(SCHEMA_VERSION, reports, paths, self.unreadable, **vars(self.overview))

    @property
    def examples_first(self) -> list[JobReport]:
        places = {each.example: place for place, each in enumerate(self.overview.incidents if self.is_survey else ())}
        return sorted(self.jobs, key=lambda job: places.get(job.name, len(places)))
