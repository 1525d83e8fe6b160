"""Diagnose each job, unless a store has it already."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from math import ceil
from pathlib import Path
from typing import TypeVar

from stallscope.analyzer.analysis import analyse, hosts_in
from stallscope.analyzer.catalogue.site import SiteRules
from stallscope.analyzer.comparison.difference import Compared
from stallscope.analyzer.comparison.examination import against
from stallscope.analyzer.fleet import cache, kept, late_accounting, parallel
from stallscope.analyzer.fleet.cache import Report
from stallscope.analyzer.fleet.failures import Failure, attempt
from stallscope.analyzer.fleet.jobs import Found, Job, digest, digest_of_rows
from stallscope.analyzer.records import allocation
from stallscope.analyzer.runs import together
from stallscope.analyzer.runs.ingest import of_files, of_kept
from stallscope.analyzer.runs.store import Origin, Run, runs_in
from stallscope.parsers.intake.locations import Location
from stallscope.parsers.reading.workers import core_count
from stallscope.parsers.schema import Tables

_T = TypeVar("_T")
_JOBS_WORTH_A_PROCESS, _MOST_IN_A_LOT, _LOT_BYTES = 16, 50, 4 << 20
_LEAST_FILE_BYTES = 6 << 10  # so that a lot never has as many files as a job whose step lines are thinned


@dataclass(frozen=True)
class Settings:
    store: Path | None = None
    exit_code: int | None = None
    rules: str | None = None  # their text
    good: Compared | None = None
    scheduler: str | None = None
    look: Callable[[Run], object] | None = None  # at each run, which then has its lines

    @cached_property
    def site(self) -> SiteRules | None:
        return None if self.rules is None else SiteRules(self.rules)

    @property
    def needs_lines(self) -> bool:
        return any(each is not None for each in (self.store, self.good, self.look))


@dataclass(frozen=True)
class Done:
    report: Report
    kept: Path | None = None
    is_new: bool = False  # it was kept just now
    seen: object = None  # by `look`


_Work = Callable[[Settings, Tables | None, Job], _T]


def diagnose_each(found: Found, settings: Settings) -> Iterator[tuple[int, Done | Failure]]:
    """With the jobs' numbers, as they come."""
    jobs = list(_as_kept(found, settings) if settings.store else found.jobs)
    jobs = [replace(job, rows=_rows_of(job, found)) for job in jobs]
    unplaced = {n: job for n, job in enumerate(jobs) if found.ledgers and job.origin and not (job.rows or job.kept)}
    for number, job_id in _for_each(_id_in_the_log, replace(settings, store=None), unplaced):
        if isinstance(job_id, str):
            jobs[number] = replace(jobs[number], rows=found.rows_of(jobs[number], job_id))
    waiting = {}
    for number, job in enumerate(jobs):
        if job.error:
            yield number, Failure(job.error)
        elif job.kept and _is_plain(job, settings) and (report := cache.load(job.kept, Report)):
            yield number, Done(report, job.kept)
        else:
            waiting[number] = job
    yield from _for_each(_diagnose, settings, waiting)


def _rows_of(job: Job, found: Found) -> Location | None:
    """Those that it does not have already."""
    if not job.kept:
        return found.rows_of(job)
    if job.files or not found.ledgers:
        return None
    rows = late_accounting.rows_for(run := kept.read(job.kept, is_strict=False), found.ledgers)
    return None if digest_of_rows(rows) == run.origin.rows else rows


def _for_each(work: _Work[_T], settings: Settings, jobs: Mapping[int, Job]) -> Iterator[tuple[int, _T | Failure]]:
    """Small jobs go in lots. Those of a lot that fails as a whole are tried again by themselves."""
    lots = list(_lots(jobs))
    while lots:
        tried, lots = lots, []
        tasks = [[jobs[number] for number in lot] for lot in tried]
        for nth, results in parallel.results(
            partial(_of_a_lot, work, settings), tasks, settings.scheduler, settings.store
        ):
            if not isinstance(results, Failure):
                yield from zip(tried[nth], results, strict=True)
            elif len(tried[nth]) == 1:
                yield tried[nth][0], results
            else:
                lots += ([number] for number in tried[nth])


def jobs_in_a_lot(jobs: int, cores: int) -> int:
    """Each core gets as many lots, all of one size, so that none waits for another at the end."""
    lots = min(ceil(jobs / _JOBS_WORTH_A_PROCESS), cores * ceil(jobs / (cores * _MOST_IN_A_LOT)))
    return ceil(jobs / max(1, lots))


def _lots(jobs: Mapping[int, Job]) -> Iterator[list[int]]:
    lot: list[int] = []
    size, most = 0.0, jobs_in_a_lot(len(jobs), core_count())
    for number, job in jobs.items():
        own = 0 if job.kept else max(together.size_of(job.all_files), len(job.all_files) * _LEAST_FILE_BYTES)
        if own > _LOT_BYTES // 4:
            yield [number]
            continue
        lot.append(number)
        if (size := size + own) > _LOT_BYTES or len(lot) == most:
            yield lot
            lot, size = [], 0
    yield from [lot] if lot else ()


def _of_a_lot(work: _Work[_T], settings: Settings, jobs: Sequence[Job]) -> list[_T | Failure]:
    tables: Sequence[Tables | None] = [None] * len(jobs)
    if len(jobs) > 1:
        files = [() if job.kept else job.all_files for job in jobs]
        tables = together.read(files, settings.site or SiteRules(), settings.needs_lines)
    return [attempt(partial(work, settings, own), job) for job, own in zip(jobs, tables, strict=True)]


def _as_kept(found: Found, settings: Settings) -> Iterator[Job]:
    """A job whose files, options and accounting are unchanged is the run that was kept of it."""
    assert settings.store is not None
    runs = sorted(map(partial(kept.read, is_strict=False), runs_in(settings.store)), key=lambda r: r.origin.read_at)
    known = {(each.origin.path, each.origin.files): each for each in runs if each.origin.files}
    for job in found.jobs:
        run = known.get((job.origin, _state(job, settings))) if known and job.files else None
        rows = found.rows_of(job, run.record.accounting.job_id if run.record else None) if run else None
        yield replace(job, kept=run.folder) if run and digest_of_rows(rows) in ("", run.origin.rows) else job


def _state(job: Job, settings: Settings) -> str:
    state = job.state_of_files
    return state and digest(repr((state, settings.exit_code, settings.rules)).encode())


def _is_plain(job: Job, settings: Settings) -> bool:
    """Then its report is the one that is kept with it."""
    has_its_options = bool(job.files) or (settings.exit_code is None and settings.rules is None)
    return has_its_options and job.rows is None and settings.good is None and settings.look is None


def _id_in_the_log(settings: Settings, tables: Tables | None, job: Job) -> str | None:
    with of_files(job.files, site=settings.site, tables=tables) as run:
        return allocation.of(run).job_id


def _diagnose(settings: Settings, tables: Tables | None, job: Job) -> Done:
    if job.kept and _is_plain(job, settings):
        return Done(kept.analysed(job.kept), job.kept)
    site, new = settings.site, list[Path]()
    opened = (
        of_kept(job.kept, settings.exit_code, site, job.rows)
        if job.kept
        else of_files(
            job.all_files,
            origin=Origin(job.origin, _state(job, settings), digest_of_rows(job.rows), time.time()),
            store=settings.store,
            exit_code=settings.exit_code,
            site=site,
            keep_raw=settings.needs_lines,
            tables=tables,
            on_kept=new.append,
        )
    )
    with opened as run:
        report = Report(against(run, settings.good) if settings.good else analyse(run), hosts_in(run))
        seen = settings.look(run) if settings.look else None
    if new and settings.good is None:
        with suppress(OSError):
            cache.save(new[0], report, is_new=True)
    return Done(report, new[0] if new else job.kept, bool(new), seen)


def catch_up(runs: Sequence[Path]) -> Iterator[int]:
    """Give each run a record, or a reason why it has none. Yields how many are done."""
    for count, (number, result) in enumerate(parallel.results(_with_a_record, runs), 1):
        if isinstance(result, Failure):
            with suppress(OSError):
                cache.save(runs[number], cache.Refusal(result.error.removeprefix(f"{runs[number]}: ")))
        yield count


def _with_a_record(run: Path) -> None:
    cache.save(run, kept.analysed(run))
