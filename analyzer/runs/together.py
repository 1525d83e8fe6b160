"""Read many small jobs in one go, so that they share the fixed cost of each query."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import polars as pl

from stallscope.analyzer import catalogue
from stallscope.analyzer.catalogue.site import SiteRules
from stallscope.analyzer.runs.ingest import sources_of
from stallscope.parsers.intake.locations import Location
from stallscope.parsers.intake.sources import Source
from stallscope.parsers.reading.parts import Part
from stallscope.parsers.reading.plan import ReadMode, ReadOptions
from stallscope.parsers.reading.reader import read_tables
from stallscope.parsers.reading.workers import threads
from stallscope.parsers.schema import Tables

_PACKED = (".gz", ".tgz", ".bz2", ".xz", ".zst", ".zip")


def size_of(files: Sequence[Location]) -> float:
    """Infinite where it cannot be told without reading them."""
    is_plain = all(
        each.data or (each.path and each.path.is_file() and not each.name.endswith(_PACKED)) for each in files
    )
    return sum(each.size for each in files) if is_plain else float("inf")


def read(jobs: Sequence[Sequence[Location]], site: SiteRules, keep_raw: bool) -> list[Tables | None]:
    """Each job's tables, as they would be if it were read alone; or None if it has to be."""
    job_of_file: list[int] = []

    def sources() -> Iterator[Source]:
        for job, files in enumerate(jobs):
            for source in sources_of(files):
                job_of_file.append(job)
                yield source

    mode = ReadMode.LINES if keep_raw else ReadMode.CALLS
    options = ReadOptions(catalogue.patterns(site.messages), mode, job_of_file=job_of_file)
    frames: dict[str, list[pl.DataFrame]] = defaultdict(list)
    with threads(1) as workers:
        for tables in read_tables(sources(), options, workers):
            assert not isinstance(tables, Part)  # small jobs have no large log
            for name, rows in tables.items():
                frames[name] += [rows] * (not rows.is_empty())
    owners = pl.Series(job_of_file, dtype=pl.UInt32)
    firsts = pl.Series([job_of_file.index(job) for job in job_of_file], dtype=pl.UInt32)
    found: list[Tables] = [{} for _ in jobs]
    for name, rows in ((name, pl.concat(own)) for name, own in frames.items() if own):
        marked = rows.with_columns(file=rows["file"] - firsts.gather(rows["file"]), job=owners.gather(rows["file"]))
        for (job,), own in marked.partition_by("job", as_dict=True, include_key=False).items():
            found[job][name] = own
    return [tables if "files" in tables and tables["files"]["readable"].any() else None for tables in found]
