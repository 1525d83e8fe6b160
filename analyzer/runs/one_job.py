"""From paths to the run of one job. Where they hold several, no line of one may explain another."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cache
from os import PathLike
from pathlib import Path
from tempfile import gettempdir
from typing import Literal, Unpack

import polars as pl

from stallscope.analyzer.catalogue import checked
from stallscope.analyzer.catalogue.site import SiteRules
from stallscope.analyzer.runs.ingest import Options, Paths, kept_run_among, listed, of_files, of_kept, origin_of
from stallscope.analyzer.runs.scratch import scratch_in
from stallscope.analyzer.runs.store import Origin, Run, is_run_folder
from stallscope.analyzer.wording import some_of
from stallscope.parsers.errors import InputError
from stallscope.parsers.intake.locations import Location, find_files
from stallscope.parsers.intake.sources import is_plain_file

# What to do with several jobs: take the `last`, `refuse` them, or `join` them because the user says that they are one.
Several = Literal["last", "refuse", "join"]
_OF_NO_JOB = "left out, since nothing shows which of the jobs it belongs to"


def loaded(
    paths: Paths,
    *,
    store: str | PathLike[str] | None = None,
    exit_code: int | None = None,
    rules: str | PathLike[str] | None = None,
    several: Several = "last",
    **options: Unpack[Options],
) -> AbstractContextManager[Run]:
    """The run of these paths: one that was kept, or their files."""
    typed, site = listed(paths), None if rules is None else SiteRules.read(Path(rules))
    if kept := kept_run_among(typed):
        if store is not None:
            raise InputError(f"{kept}: a stored run is diagnosed by itself, with no other path and no --store")
        return of_kept(kept, exit_code, site, source=options.get("source"))
    files, folder = find_files(typed, skip_folder=is_run_folder), None if store is None else Path(store)
    if several == "join":
        return of_files(files, origin_of(typed), folder, exit_code, site, **options)
    # To keep only the last of them would lose the others.
    return _of_one_job(files, origin_of(typed), folder, exit_code, site, several == "last" and not folder, options)


@contextmanager
def _of_one_job(
    files: Sequence[Location],
    origin: Origin,
    store: Path | None,
    exit_code: int | None,
    site: SiteRules | None,
    takes_the_last: bool,
    options: Options,
) -> Iterator[Run]:
    if len(files) == 1 and is_plain_file(files[0]):  # the commonest input is spared the start-up of the rest
        with of_files(files, origin, store, exit_code, site, **options) as run:
            if (count := _jobs_in_a_lone_table(run, files[0])) > 1:
                if not takes_the_last:
                    raise InputError(f"{files[0].name}: it is the accounting of {count:,} jobs; use --each")
                run.other_jobs = count - 1
            yield run
        return
    from stallscope.analyzer.jobs import grouping
    from stallscope.analyzer.jobs.inventory import Inventory, as_locations

    inventory = Inventory(files)
    with ExitStack() as opened:
        split = grouping.split(inventory.files) if inventory.is_complete else None
        if split is None or len(split.jobs) == 1:
            run = opened.enter_context(of_files(files, origin, store, exit_code, site, inventory.watching, **options))
            split = split or grouping.split(inventory.files)
            if len(split.jobs) == 1:
                run.may_be_several_jobs = split.may_be_more
                yield run
                return
        if not takes_the_last:
            raise InputError(
                f"the input holds {len(split.jobs):,} jobs ({some_of(split.names)}); give one of them, or use "
                "`diagnose --each`. If they are one job, use --one-job"
            )
    with ExitStack() as opened:
        parent = Path.cwd() if options.get("scheduler") else Path(gettempdir())
        tables = [file for file in split.strays if file.signs.is_accounting]
        own = as_locations([*split.last.files, *tables], cache(lambda: opened.enter_context(scratch_in(parent))))
        strays = (Location(f.name, None, _OF_NO_JOB, is_lost=False) for f in split.strays if f not in own)
        with of_files([*own.values(), *strays], Origin(split.last.main_name), None, exit_code, site, **options) as run:
            run.other_jobs = len(split.jobs) - 1
            yield run


def _jobs_in_a_lone_table(run: Run, file: Location) -> int:
    """How many jobs the input lists, if it is only the output of sacct."""
    records = run.table("events").filter(pl.col("message").is_in(checked("cluster.slurm-record")))
    if records.height < 2:
        return 0
    from stallscope.analyzer.jobs.ledger import Ledger

    table = Ledger.at(file)
    return len(table.job_ids) if table else 0
