"""What a report is made from."""

from dataclasses import dataclass

from stallscope.analyzer import Diagnosis
from stallscope.analyzer.comparison.survey import Survey, Unreadable, survey
from stallscope.analyzer.explore.log_search import LogLine
from stallscope.analyzer.explore.model import Details
from stallscope.analyzer.explore.span_window import SpanWindow

# By this a report that lies among the logs is not taken for one.
MARKER = "<!-- stallscope report -->"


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


@dataclass(frozen=True)
class Contents:
    jobs: tuple[JobReport, ...]
    is_survey: bool = False  # otherwise there is one job
    unreadable: tuple[Unreadable, ...] = ()

    @property
    def survey(self) -> Survey:
        return survey([(job.name, job.diagnosis) for job in self.jobs], self.unreadable)
