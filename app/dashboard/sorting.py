"""Whether an upload would mix jobs, among its own files or with those of the run that it is added to."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import polars as pl

from stallscope.analyzer.jobs import grouping
from stallscope.analyzer.jobs.inventory import File, Inventory
from stallscope.analyzer.runs.store import open_run
from stallscope.parsers.intake.locations import Location

_LINES_OF_AN_END, _MOST_FILES = 300, 16
_OF_THE_RUN = "log/"  # sets the run's files apart from added ones of the same names


def jobs_in(files: Sequence[File], run: Path | None, name: str) -> list[str]:
    """The names of the jobs that they would mix. If they are added to a `run`, that is called `name`."""
    own = _files_of(run) if run else []
    if len(grouping.split(own).jobs) > 1:  # its owner has said that they are one
        return []
    split = grouping.split([*own, *files], trusts_names=run is None)
    return [
        called if set(own).isdisjoint(job.files) else name for called, job in zip(split.names, split.jobs, strict=True)
    ]


def files_in(locations: Sequence[Location]) -> list[File]:
    """Empty if one of them is a pipe, which can be read only once."""
    can_be_read_twice = all(each.error or (each.path and each.path.is_file()) for each in locations)
    return Inventory(locations).files if can_be_read_twice else []


def _files_of(run: Path) -> list[File]:
    tables = open_run(run)

    def ends(file: int) -> tuple[bytes, bytes]:
        lines = tables.scan("lines").filter(file=file)
        last = lines.select(pl.col("line").max()).collect().item() or 0
        parts = (pl.col("line") <= _LINES_OF_AN_END, pl.col("line") > max(_LINES_OF_AN_END, last - _LINES_OF_AN_END))
        head, tail = ("\n".join(lines.filter(part).collect()["text"]).encode() for part in parts)
        return head, tail

    readable = tables.table("files").filter("readable").head(_MOST_FILES).select("file", "name").rows()
    return [File(_OF_THE_RUN + name, Location(name, None), None, partial(ends, file)) for file, name in readable]
