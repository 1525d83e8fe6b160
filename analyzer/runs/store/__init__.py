"""A run's tables: in memory while they are small, on Parquet when they are large or the run is kept."""

from stallscope.analyzer.runs.store.folder import (
    MANIFEST,
    find_kept_run,
    heading_of,
    is_run_folder,
    is_store,
    open_run,
    runs_in,
)
from stallscope.analyzer.runs.store.run import Origin, Run
from stallscope.analyzer.runs.store.writer import RunWriter

__all__ = [
    "MANIFEST",
    "Origin",
    "Run",
    "RunWriter",
    "find_kept_run",
    "heading_of",
    "is_run_folder",
    "is_store",
    "open_run",
    "runs_in",
]
