"""The parts of a report that need every line: charts, excerpts and comparisons."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from stallscope.analyzer.analysis import hosts_in
from stallscope.analyzer.catalogue.site import SiteRules
from stallscope.analyzer.comparison.difference import Compared, Comparison, compare
from stallscope.analyzer.comparison.examination import Examination, against, examine, profile
from stallscope.analyzer.explore.log_search import Logs
from stallscope.analyzer.explore.model import Details
from stallscope.analyzer.explore.span_window import span_window
from stallscope.analyzer.runs.ingest import kept_run_among
from stallscope.analyzer.runs.one_job import loaded
from stallscope.analyzer.runs.store import Run
from stallscope.app import progress_bar
from stallscope.app.reports.contents import Excerpt, Illustrations, JobReport
from stallscope.parsers.intake.locations import printable

_MOST_EXCERPTS = 24
_LINES_AROUND = 6
_LONGEST_LINE = 600


def baseline(path: str, rules: Path | None, is_one_job: bool, scheduler: str | None) -> Compared:
    with _to_compare(path, rules, is_one_job, scheduler) as run:
        return profile(run)


@contextmanager
def _to_compare(path: str, rules: Path | None, is_one_job: bool, scheduler: str | None = None) -> Iterator[Run]:
    """A stored run has the rules that it was read with."""
    rules = None if kept_run_among([path]) else rules
    with (
        progress_bar.on_stderr() as on_progress,
        loaded(
            [path],
            rules=rules,
            several="join" if is_one_job else "refuse",
            keep_raw=True,
            scheduler=scheduler,
            on_progress=on_progress,
        ) as run,
    ):
        yield run


def two_runs(
    good: str, new: str, rules: Path | None, with_charts: bool, is_one_job: bool = False
) -> tuple[Comparison, Examination, Examination]:
    if rules:
        SiteRules.read(rules)
    sides = []
    for path in (good, new):
        with _to_compare(path, rules, is_one_job) as run:
            if with_charts:
                compared = (examination := examine(run, with_digest=False)).to_compare(run)
            else:
                compared = profile(run)
                examination = Examination(compared.diagnosis, Details(), compared.profile)
        sides.append((compared, examination))
    return compare(sides[0][0], sides[1][0], (printable(good), printable(new))), sides[0][1], sides[1][1]


def examined(name: str, run: Run, good: Compared | None, with_charts: bool, with_digest: bool) -> JobReport:
    if good and not (with_charts or with_digest):
        return JobReport(name, against(run, good), hosts_in(run))
    return illustrated(name, run, examine(run, good, with_digest=with_digest))


def illustrated(name: str, run: Run, examination: Examination) -> JobReport:
    diagnosis, details = examination.diagnosis, examination.details
    logs = Logs(run, diagnosis.topology.ranks, details.log_index)
    numbers = {file: number for number, file in logs.files.items()}
    evidence = [*diagnosis.verdict.evidence, *(each for finding in diagnosis.findings for each in finding.evidence[:2])]
    evidence += diagnosis.clues.only_suspects if diagnosis.clues else ()
    places = [(each.file, each.line) for each in evidence] + [(m.file, m.line) for m in diagnosis.story.moments]
    excerpts = [
        Excerpt(file, line, logs.around((numbers[file], line), _LINES_AROUND, _LONGEST_LINE))
        for file, line in list(dict.fromkeys(places))[:_MOST_EXCERPTS]
        if line and file in numbers
    ]
    last = details.timelines[-1] if details.timelines else None
    spans = span_window(run, last.file, last.begin, last.seconds, step_ends=last.step_ends) if last else None
    return JobReport(
        name,
        diagnosis,
        hosts_in(run),
        Illustrations(details, tuple(e for e in excerpts if e.lines), spans),
        digest=examination.digest,
    )
