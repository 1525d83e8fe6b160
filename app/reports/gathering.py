"""From paths, or from a run that is open, to a report's contents."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from stallscope.analyzer import InputError, analysis
from stallscope.analyzer.analysis import Examination
from stallscope.analyzer.catalogue.site import SiteRules
from stallscope.analyzer.comparison.difference import Compared, Comparison, compare
from stallscope.analyzer.comparison.survey import Unreadable
from stallscope.analyzer.explore.log_search import Logs
from stallscope.analyzer.explore.model import Details
from stallscope.analyzer.explore.span_window import span_window
from stallscope.analyzer.runs.ingest import kept_run_among, loaded
from stallscope.analyzer.runs.store import Run
from stallscope.analyzer.wording import some_of
from stallscope.app import progress_bar
from stallscope.app.reports.contents import Contents, Excerpt, Illustrations, JobReport
from stallscope.parsers.intake.locations import printable

_MOST_EXCERPTS = 24
_LINES_AROUND = 6
_LONGEST_LINE = 600


@dataclass(frozen=True)
class Options:
    store: Path | None
    exit_code: int | None
    baseline: str | None
    with_charts: bool
    scheduler: str | None = None
    rules: Path | None = None


def gather(paths: Sequence[str], each: bool, options: Options, tell: Callable[[str], None]) -> Contents:
    good = None
    if options.rules:  # a bad file is no fault of any one job
        SiteRules.read(options.rules)
    if options.baseline is not None:
        with _to_compare(options.baseline, options.rules, options.scheduler) as run:
            good = analysis.profile(run)
    if not each:
        return Contents((_read(paths, options, good, tell),))
    for path in paths:
        if path != "-" and not os.path.exists(path):  # noqa: PTH110  (never raises)
            raise InputError(f"{path}: no such file or folder")
    jobs, unreadable = [], []
    for path in {os.path.realpath(path): path for path in paths}.values():  # a job given twice is no repeat offence
        try:
            jobs.append(_read([path], options, good, tell))
        except InputError as error:
            unreadable.append(Unreadable(printable(path), printable(str(error))))
            tell(f"{path}: {error}")
    if not jobs:
        raise InputError("none of the jobs could be read")
    return Contents(tuple(jobs), is_survey=True, unreadable=tuple(unreadable))


@contextmanager
def _to_compare(path: str, rules: Path | None, scheduler: str | None = None) -> Iterator[Run]:
    """A kept run has the rules that it was read with."""
    rules = None if kept_run_among([path]) else rules
    with (
        progress_bar.on_stderr() as on_progress,
        loaded([path], rules=rules, keep_raw=True, scheduler=scheduler, on_progress=on_progress) as run,
    ):
        yield run


def two_runs(good: str, new: str, rules: Path | None, with_charts: bool) -> tuple[Comparison, Examination, Examination]:
    if rules:
        SiteRules.read(rules)
    sides = []
    for path in (good, new):
        with _to_compare(path, rules) as run:
            if with_charts:
                compared = (examination := analysis.examine(run)).to_compare(run)
            else:
                compared = analysis.profile(run)
                examination = Examination(compared.diagnosis, Details(), compared.profile)
        sides.append((compared, examination))
    return compare(sides[0][0], sides[1][0], (printable(good), printable(new))), sides[0][1], sides[1][1]


def _read(paths: Sequence[str], options: Options, good: Compared | None, tell: Callable[[str], None]) -> JobReport:
    name, kept = printable(some_of(paths)), list[Path]()
    with (
        progress_bar.on_stderr() as on_progress,
        loaded(
            paths,
            store=options.store,
            exit_code=options.exit_code,
            rules=options.rules,
            keep_raw=options.with_charts or good is not None,
            scheduler=options.scheduler,
            on_progress=on_progress,
            on_kept=kept.append,
        ) as run,
    ):
        if options.with_charts:
            job = illustrated(name, run, analysis.examine(run, good))
        else:
            job = JobReport(name, analysis.analyse(run, good), _hosts(run))
    for folder in kept:
        tell(f"kept the run in {folder}")
    return job


def illustrated(name: str, run: Run, examination: analysis.Examination) -> JobReport:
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
    spans = next((span_window(run, each.file, each.begin, each.seconds) for each in details.timelines[-1:]), None)
    return JobReport(name, diagnosis, _hosts(run), Illustrations(details, tuple(e for e in excerpts if e.lines), spans))


def _hosts(run: Run) -> tuple[str, ...]:
    named = (
        run.scan(table).select("host") for table in ("events", "waits", "communicators", "interfaces", "links", "gpus")
    )
    return tuple(pl.concat(named).drop_nulls().unique().sort("host").collect()["host"])
