"""From paths, or from a run that is open, to a report's contents."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from stallscope.analyzer import analysis
from stallscope.analyzer.analysis import Examination
from stallscope.analyzer.catalogue.site import SiteRules
from stallscope.analyzer.comparison.difference import Compared, Comparison, compare
from stallscope.analyzer.explore.log_search import Logs
from stallscope.analyzer.explore.model import Details
from stallscope.analyzer.explore.span_window import span_window
from stallscope.analyzer.fleet import kept
from stallscope.analyzer.fleet.cache import Report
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


def baseline(options: Options) -> Compared | None:
    if options.baseline is None:
        return None
    with _to_compare(options.baseline, options.rules, options.scheduler) as run:
        return analysis.profile(run)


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


def gather(paths: Sequence[str], options: Options, tell: Callable[[str], None]) -> Contents:
    name, new, good = printable(some_of(paths)), list[Path](), baseline(options)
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
            on_kept=new.append,
        ) as run,
    ):
        if options.with_charts:
            job = illustrated(name, run, analysis.examine(run, good))
        else:
            job = JobReport(name, analysis.analyse(run, good), kept.hosts_in(run))
    for folder in new:
        tell(f"kept the run in {folder}")
    diagnosis = kept.concluded(Report(job.diagnosis, job.hosts), next(iter(new), None), paths, is_plain=good is None)
    return Contents((replace(job, diagnosis=diagnosis),))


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
    return JobReport(
        name, diagnosis, kept.hosts_in(run), Illustrations(details, tuple(e for e in excerpts if e.lines), spans)
    )
