"""For scripts and notebooks: a diagnosis, or a run with its tables."""

import weakref
from collections.abc import Callable
from contextlib import ExitStack
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Self

import polars as pl

from stallscope.analyzer.analysis import analyse, step_table
from stallscope.analyzer.result import Diagnosis
from stallscope.analyzer.runs.ingest import OnProgress, Paths, loaded
from stallscope.analyzer.runs.store import Run
from stallscope.parsers.errors import InputError
from stallscope.parsers.schema import SCHEMAS

if TYPE_CHECKING:
    import pandas as pd


def diagnose(
    paths: Paths,
    *,
    store: str | PathLike[str] | None = None,
    exit_code: int | None = None,
    rules: str | PathLike[str] | None = None,
    on_progress: OnProgress | None = None,
    on_kept: Callable[[Path], None] | None = None,
) -> Diagnosis:
    """Analyse files, folders, archives, `-` for standard input, or one kept run.

    With `store`, the run is kept in a new folder there, which is passed to `on_kept`. `exit_code` is the job's.
    `rules` is a file of the site's own messages. `on_progress` gets the bytes read so far and the total, which is 0 if
    unknown. Raises InputError if nothing can be read.
    """
    with loaded(paths, store=store, exit_code=exit_code, rules=rules, on_progress=on_progress, on_kept=on_kept) as run:
        return analyse(run)


class LoadedRun:
    """Get one from `load`. Large tables lie in a temporary folder until it is closed or garbage-collected."""

    def __init__(self, run: Run, resources: ExitStack) -> None:
        self._run, self._close = run, weakref.finalize(self, resources.close)

    @cached_property
    def diagnosis(self) -> Diagnosis:
        return analyse(self._run)

    @cached_property
    def steps(self) -> pl.DataFrame:
        """A row for each rank and step, with its milliseconds in each phase. What the input does not show is null."""
        return step_table(self._run)

    @property
    def tables(self) -> tuple[str, ...]:
        return tuple(SCHEMAS)

    def scan(self, table: str) -> pl.LazyFrame:
        """For tables that are larger than memory."""
        if table not in SCHEMAS:
            raise InputError(f"no table is called {table}; there are {', '.join(SCHEMAS)}")
        return self._run.scan(table)

    def polars(self, table: str) -> pl.DataFrame:
        return self.scan(table).collect()

    def pandas(self, table: str) -> "pd.DataFrame":
        return self.polars(table).to_pandas()

    def sql(self, query: str) -> pl.DataFrame:
        try:
            return pl.SQLContext({name: self.scan(name) for name in SCHEMAS}).execute(query).collect()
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
) -> LoadedRun:
    """Read logs with all their lines, or open one kept run. The options are those of `diagnose`."""
    if store is not None:
        kept: list[PathLike[str]] = []
        with loaded(paths, store=store, exit_code=exit_code, rules=rules, on_kept=kept.append):
            pass
        paths = kept
    resources = ExitStack()
    return LoadedRun(resources.enter_context(loaded(paths, exit_code=exit_code, rules=rules, keep_raw=True)), resources)
