"""From paths to tables: read logs into a run, or open one that was kept."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cache
from itertools import count
from os import PathLike, fspath
from os.path import splitext
from pathlib import Path

import polars as pl

from stallscope.analyzer import catalogue, wording
from stallscope.analyzer.catalogue.site import SiteRules
from stallscope.analyzer.runs.migration import up_to_date
from stallscope.analyzer.runs.store import Run, RunWriter, find_kept_run, is_run_folder, open_run
from stallscope.parsers.errors import InputError
from stallscope.parsers.intake.locations import Location, find_files
from stallscope.parsers.intake.sources import Source, open_sources
from stallscope.parsers.reading.bookmarks import Bookmarks
from stallscope.parsers.reading.parts import Part
from stallscope.parsers.reading.plan import ReadOptions
from stallscope.parsers.reading.reader import read_tables
from stallscope.parsers.reading.workers import Workers, threads

Paths = str | PathLike[str] | Sequence[str | PathLike[str]]
OnProgress = Callable[[int, int], None]


@contextmanager
def loaded(
    paths: Paths,
    *,
    store: str | PathLike[str] | None = None,
    exit_code: int | None = None,
    rules: str | PathLike[str] | None = None,
    keep_raw: bool = False,
    scheduler: str | None = None,
    on_progress: OnProgress | None = None,
    on_kept: Callable[[Path], None] | None = None,
    bookmarks: Bookmarks | None = None,
) -> Iterator[Run]:
    """The run of these paths, which is kept only if the block ends well.

    Given the same `bookmarks` again, it reads little more of a large log than what has been added.
    """
    typed = [fspath(path) for path in ([paths] if isinstance(paths, str | PathLike) else paths)]
    site = SiteRules() if rules is None else SiteRules.read(Path(rules))
    if kept := kept_run_among(typed):
        if store is not None:
            raise InputError(f"{kept}: a kept run is diagnosed by itself, with no other path and no --store")
        run = open_run(kept)
        if rules is not None and site != run.rules:
            raise InputError(f"{kept}: a kept run has the rules that it was read with; give its logs to use others")
        run.exit_code = run.exit_code if exit_code is None else exit_code
        with up_to_date(run) as current:
            yield current
        return
    locations = find_files(typed, skip_folder=is_run_folder)
    # A cluster's workers cannot see this host's temporary folder.
    scratch = Path.cwd() if scheduler and store is None else None
    with RunWriter(None if store is None else Path(store), scratch=scratch) as writer, ExitStack() as cleanup:
        writer.exit_code, writer.rules = exit_code, site
        has_every_call = read_into(writer, locations, keep_raw or store is not None, on_progress, scheduler, bookmarks)
        run = writer.run
        if not has_every_call:
            run.every_call = cache(lambda: _every_call(locations, cleanup.enter_context(RunWriter(None))))
        yield run
        if store is not None:
            folder = writer.keep()
            if on_kept:
                on_kept(folder)


def kept_run_among(paths: Sequence[str]) -> Path | None:
    if not paths:
        raise InputError("no path was given")
    kept = [run for path in paths if path != "-" and (run := find_kept_run(Path(path)))]
    if kept and len(paths) > 1:
        raise InputError(f"{kept[0]}: a kept run is diagnosed by itself, with no other path and no --store")
    return kept[0] if kept else None


def read_into(
    writer: RunWriter,
    locations: Sequence[Location],
    keep_raw: bool,
    on_progress: OnProgress | None,
    scheduler: str | None = None,
    bookmarks: Bookmarks | None = None,
) -> bool:
    """Returns whether all COLL lines were read. Raises InputError if nothing can be."""
    earlier = writer.run.table("files")["name"].to_list()
    sources = _named_apart(_sources(locations, on_progress), set(earlier))
    sieved: list[None] = []
    options = ReadOptions(
        catalogue.patterns(writer.rules.messages),
        keep_raw,
        every_call=keep_raw or any(map(_comes_only_once, locations)),
        on_sieved=lambda: sieved.append(None),
        bookmarks=bookmarks,
    )
    with _cluster(scheduler, writer) if scheduler else threads() as workers:
        for rows in read_tables(sources, options, workers, len(earlier)):
            writer.add(rows)
    if not writer.run.table("files")["readable"].slice(len(earlier)).any():
        problems = dict(writer.run.table("problems").select("file", "problem").reverse().iter_rows())
        added = writer.run.table("files").slice(len(earlier)).select("file", "name")
        reasons = (f"{name}: {problems.get(file, 'empty')}" for file, name in added.iter_rows())
        raise InputError(f"nothing readable in the input ({wording.some_of(reasons) or 'an empty archive'})")
    return options.every_call or not sieved


def _comes_only_once(location: Location) -> bool:
    return not (location.error or (location.path and location.path.is_file()))


def _every_call(locations: Sequence[Location], writer: RunWriter) -> pl.LazyFrame:
    """Read the input a second time."""
    options = ReadOptions(catalogue.patterns(catalogue.messages()), every_call=True)
    with threads() as workers:
        for rows in read_tables(_sources(locations, None), options, workers):
            if not isinstance(rows, Part) and "collectives" in rows:
                writer.add({"collectives": rows["collectives"]})
    return writer.run.scan("collectives")


@contextmanager
def _cluster(scheduler: str, writer: RunWriter) -> Iterator[Workers]:
    from stallscope.parsers.reading.dask_workers import connected

    with writer.inbox() as folder, connected(scheduler, folder) as workers:
        yield workers


def _sources(locations: Sequence[Location], on_progress: OnProgress | None) -> Iterator[Source]:
    total, done = sum(location.size for location in locations), 0

    def on_read(size: int) -> None:
        nonlocal done
        done += size
        if on_progress:
            on_progress(done, total)

    return (source for location in locations for source in open_sources(location, on_read))


def _named_apart(sources: Iterator[Source], taken: set[str]) -> Iterator[Source]:
    """Evidence names its file, so a second `job.log` becomes `job (2).log`."""
    for source in sources:
        if source.stream and source.name in taken:
            stem, suffix = splitext(source.name)  # noqa: PTH122  (a Path would tidy the name)
            source = replace(source, name=next(n for i in count(2) if (n := f"{stem} ({i}){suffix}") not in taken))
        taken.add(source.name)
        yield source
