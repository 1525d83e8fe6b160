"""From paths to a report's contents."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from stallscope.analyzer import analysis
from stallscope.analyzer.api import with_history
from stallscope.analyzer.runs.ingest import kept_run_among
from stallscope.analyzer.runs.one_job import loaded
from stallscope.analyzer.runs.store import is_run_folder
from stallscope.analyzer.wording import some_of
from stallscope.app import progress_bar
from stallscope.app.reports.contents import Contents, JobReport
from stallscope.parsers.intake.locations import find_files, printable

_SMALL_BYTES = 8 << 20


@dataclass(frozen=True)
class Options:
    store: Path | None
    exit_code: int | None
    baseline: str | None
    with_charts: bool
    scheduler: str | None = None
    rules: Path | None = None
    is_one_job: bool = False
    source: Path | None = None
    digest_characters: int = 0  # a digest is made only if it is given room


def gather(paths: Sequence[str], options: Options, tell: Callable[[str], None]) -> Contents:
    name, new, good = printable(some_of(paths)), list[Path](), None
    if needs_every_line := options.with_charts or options.baseline is not None:
        from stallscope.app.reports import gathering_details  # a plain report is spared its start-up

    if options.baseline is not None:
        good = gathering_details.baseline(options.baseline, options.rules, options.is_one_job, options.scheduler)
    with (
        progress_bar.on_stderr() as on_progress,
        loaded(
            paths,
            store=options.store,
            exit_code=options.exit_code,
            rules=options.rules,
            several="join" if options.is_one_job else "last",
            keep_raw=needs_every_line or bool(options.digest_characters and _are_small(paths)),
            scheduler=options.scheduler,
            on_progress=on_progress,
            on_kept=new.append,
            source=options.source,
        ) as run,
    ):
        if needs_every_line:
            job = gathering_details.examined(name, run, good, options.with_charts, bool(options.digest_characters))
        else:
            attempts = analysis.judge_attempts(run)
            job = JobReport(name, analysis.diagnosis_of(run, attempts), analysis.hosts_in(run))
            if options.digest_characters:
                from stallscope.analyzer.digest.gather import gather as gather_digest

                job = replace(job, digest=gather_digest(attempts, job.diagnosis, options.digest_characters))
    if run.other_jobs:
        tell(f"only the last of {run.other_jobs + 1:,} jobs is diagnosed; use --each, or --one-job if they are one")
    elif run.may_be_several_jobs:
        tell("the files are read as one job; if they are several, use --each")
    for folder in new:
        tell(f"kept the run in {folder}")
    diagnosis = with_history(job.diagnosis, job.hosts, next(iter(new), None), paths, is_plain=good is None)
    return Contents((replace(job, diagnosis=diagnosis),))


def _are_small(paths: Sequence[str]) -> bool:
    """Whether to keep all their lines costs little. A stored run has them anyway, and a pipe is taken to be small."""
    return bool(kept_run_among(paths)) or sum(each.size for each in find_files(paths, is_run_folder)) <= _SMALL_BYTES
