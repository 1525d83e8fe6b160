"""For scripts and notebooks: a diagnosis, or a run with its tables."""

import weakref
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from functools import cached_property, partial
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Self

import polars as pl

from stallscope.analyzer.analysis import analyse, hosts_in, metric_table, step_table
from stallscope.analyzer.result import Diagnosis
from stallscope.analyzer.runs.ingest import OnProgress, Paths, kept_run_among, listed
from stallscope.analyzer.runs.migration import up_to_date
from stallscope.analyzer.runs.one_job import loaded
from stallscope.analyzer.runs.store import Run, is_store, open_run, runs_in
from stallscope.parsers.errors import InputError
from stallscope.parsers.intake.locations import printable
from stallscope.parsers.schema import SCHEMAS, empty

if TYPE_CHECKING:
    import pandas as pd

_VERDICTS, _METRICS = "verdicts", "metrics"


def diagnose(
    paths: Paths,
    *,
    store: str | PathLike[str] | None = None,
    exit_code: int | None = None,
    rules: str | PathLike[str] | None = None,
    one_job: bool = False,
    source: str | PathLike[str] | None = None,
    on_progress: OnProgress | None = None,
    on_kept: Callable[[Path], None] | None = None,
) -> Diagnosis:
    """Analyse files, folders, archives, `-` for standard input, or one stored run.

    With `store`, the run is kept in a new folder there, which is passed to `on_kept`. `exit_code` is the job's.
    `rules` is a file of the site's own messages, and `source` a folder with the job's Python files.
    `on_progress` gets the bytes read so far and the total, which is 0 if unknown.
    Of several jobs only the last is analysed, unless `one_job` says that they are one. Raises InputError if
    nothing can be read, or if several jobs are to be kept as one run.
    """
    new: list[Path] = []
    with loaded(
        paths,
        store=store,
        exit_code=exit_code,
        rules=rules,
        several="join" if one_job else "last",
        on_progress=on_progress,
        on_kept=new.append,
        source=None if source is None else Path(source),
    ) as run:
        diagnosis, hosts = analyse(run), hosts_in(run)
    diagnosis = with_history(diagnosis, hosts, next(iter(new), None), listed(paths))
    if new and on_kept:
        on_kept(new[0])
    return diagnosis


def with_history(
    diagnosis: Diagnosis, hosts: tuple[str, ...], new: Path | None, paths: Sequence[str], is_plain: bool = True
) -> Diagnosis:
    """If it is of a run that has just been kept, or of a kept one among the paths. A plain one is saved with it."""
    if not (run := new or kept_run_among(paths)):
        return diagnosis
    from stallscope.analyzer.fleet import cache, kept  # a run that is in no store is spared their start-up

    return kept.concluded(cache.Report(diagnosis, hosts), run, is_new=new is not None and is_plain)


class LoadedRun:
    """Get one from `load`. Large tables lie in a temporary folder until it is closed or garbage-collected."""

    def __init__(
        self,
        run: Run | None,
        resources: ExitStack,
        folders: Sequence[Path],
        is_a_store: bool,
        every_file: Run | None = None,
    ) -> None:
        """It has no one run if it is a store of several. Of several jobs' logs, the tables have `every_file`."""
        self._every_file = every_file
        self._only, self._folders, self._is_a_store = run, folders, is_a_store
        self._resources, self._close = resources, weakref.finalize(self, resources.close)

    @property
    def _run(self) -> Run:
        if self._only is None:
            raise InputError(
                f"this is a store of {len(self._folders):,} runs; see its table `verdicts`, or load one run"
            )
        return self._only

    @cached_property
    def diagnosis(self) -> Diagnosis:
        found = analyse(self._run)
        return with_history(found, (), None, list(map(str, self._folders))) if self._folders else found

    @cached_property
    def steps(self) -> pl.DataFrame:
        """A row for each rank and step, with its milliseconds in each phase. What the input does not show is null."""
        return step_table(self._run)

    @cached_property
    def metrics(self) -> pl.DataFrame:
        """A row for each line of training with a loss, a gradient norm, a loss scale, a learning rate or memory."""
        if not self._is_a_store:
            return metric_table(self._every_file or self._run)
        own = [metric_table(run).with_columns(run=pl.lit(name)) for name, run in self._runs.items()]
        return pl.concat(own) if own else pl.DataFrame()

    @property
    def tables(self) -> tuple[str, ...]:
        return (*SCHEMAS, _METRICS, _VERDICTS)

    def scan(self, table: str) -> pl.LazyFrame:
        """For tables that are larger than memory."""
        if table not in self.tables:
            raise InputError(f"no table is called {table}; there are {', '.join(self.tables)}")
        if table == _VERDICTS:
            return self._verdicts.lazy()
        if table == _METRICS:
            return self.metrics.lazy()
        if not self._is_a_store:
            return (self._every_file or self._run).scan_in_full(table)
        runs = ((name, run) for name, run in self._runs.items() if run.has(table) or run.unparsed)
        own = (run.scan_in_full(table).with_columns(run=pl.lit(name)) for name, run in runs)
        return pl.concat([empty(table).with_columns(run=pl.lit(None, pl.String)).lazy(), *own])

    @cached_property
    def _runs(self) -> dict[str, Run]:
        """One that cannot be opened is left out, and has its `error` in the verdicts."""
        if self._only:
            return {printable(self._folders[0].name): self._only}
        runs = {}
        for folder in self._folders:
            with suppress(InputError):
                run = self._resources.enter_context(up_to_date(open_run(folder, is_checked=False)))
                runs[printable(folder.name)] = _with_cache(run, folder)
        return runs

    @cached_property
    def _verdicts(self) -> pl.DataFrame:
        from stallscope.analyzer.fleet import tables

        if self._only is None:
            return tables.of_store(self._folders)
        return tables.of_one(self.diagnosis, next(iter(self._folders), None), self._only.origin.name)

    def polars(self, table: str) -> pl.DataFrame:
        return self.scan(table).collect()

    def pandas(self, table: str) -> "pd.DataFrame":
        return self.polars(table).to_pandas()

    def sql(self, query: str, most_rows: int | None = None) -> pl.DataFrame:
        try:
            rows = pl.SQLContext({name: self.scan(name) for name in self.tables if name in query}).execute(query)
            return rows.slice(0, most_rows).collect()
        except pl.exceptions.PolarsError as error:
            raise InputError(f"the query failed: {str(error).splitlines()[0]}") from error

    def close(self) -> None:
        self._close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def load(
    paths: Paths,
    *,
    store: str | PathLike[str] | None = None,
    exit_code: int | None = None,
    rules: str | PathLike[str] | None = None,
    one_job: bool = False,
    source: str | PathLike[str] | None = None,
) -> LoadedRun:
    """Read logs with all their lines, or open a stored run or a whole store. The options are those of `diagnose`."""
    typed, resources = listed(paths), ExitStack()
    if store is not None:
        new: list[Path] = []
        diagnose(
            typed, store=store, exit_code=exit_code, rules=rules, one_job=one_job, source=source, on_kept=new.append
        )
        typed, source = list(map(str, new)), None
    is_a_store = len(typed) == 1 and is_store(Path(typed[0]))
    if is_a_store and len(runs_in(Path(typed[0]))) > 1:
        if exit_code is not None or rules is not None:
            raise InputError(f"{typed[0]}: the runs of a store have their own exit codes and rules")
        from stallscope.analyzer.fleet.kept import History

        return LoadedRun(None, resources, [run.folder for run in History.of(Path(typed[0])).current], is_a_store)
    opened = partial(
        loaded, typed, exit_code=exit_code, rules=rules, keep_raw=True, source=None if source is None else Path(source)
    )
    run = resources.enter_context(opened(several="join" if one_job else "last"))
    every_file = resources.enter_context(opened(several="join")) if run.other_jobs else None
    if folder := kept_run_among(typed):
        return LoadedRun(_with_cache(run, folder), resources, [folder], is_a_store)
    return LoadedRun(run, resources, [], is_a_store, every_file)


def _with_cache(run: Run, folder: Path) -> Run:
    """What a query reads from the lines of a large log is saved in the store, for the next one."""
    if run.unparsed:
        from stallscope.analyzer.fleet import query_cache

        run.saved = query_cache.of(folder.resolve())
    return run
