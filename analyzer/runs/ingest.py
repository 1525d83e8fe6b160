"""From files to tables: read logs into a run, or open one that was kept."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache
from itertools import count
from os import PathLike, fspath
from os.path import commonpath, realpath, splitext
from pathlib import Path
from typing import TypedDict

import polars as pl
from msgspec.structs import replace

from stallscope.analyzer import catalogue, wording
from stallscope.analyzer.catalogue.site import SiteRules
from stallscope.analyzer.runs.migration import up_to_date
from stallscope.analyzer.runs.store import Origin, Run, RunWriter, find_kept_run, open_run
from stallscope.parsers.errors import InputError
from stallscope.parsers.formats import python_source
from stallscope.parsers.intake.locations import Location, printable
from stallscope.parsers.intake.sources import Source, open_sources
from stallscope.parsers.reading.parts import Part
from stallscope.parsers.reading.plan import ReadMode, ReadOptions
from stallscope.parsers.reading.reader import read_tables
from stallscope.parsers.reading.workers import Workers, threads
from stallscope.parsers.schema import Tables

Paths = str | PathLike[str] | Sequence[str | PathLike[str]]
OnProgress = Callable[[int, int], None]
Watcher = Callable[[Location, Iterator[Source]], Iterator[Source]]  # sees the sources of each location pass


class Options(TypedDict, total=False):
    keep_raw: bool
    scheduler: str | None
    on_progress: OnProgress | None
    on_kept: Callable[[Path], None] | None
    source: Path | None


def listed(paths: Paths) -> list[str]:
    return [fspath(path) for path in ([paths] if isinstance(paths, str | PathLike) else paths)]


def origin_of(paths: Sequence[str]) -> Origin:
    on_disk = [realpath(path) for path in paths if path != "-"]
    return Origin(printable(commonpath(on_disk)) if on_disk else "", read_at=time.time())


@contextmanager
def of_kept(
    folder: Path,
    exit_code: int | None,
    site: SiteRules | None,
    added: Location | None = None,
    source: Path | None = None,
) -> Iterator[Run]:
    """The run, with the `added` file and the `source` folder for this once."""
    run = open_run(folder)
    if site is not None and site != run.rules:
        raise InputError(f"{folder}: a stored run has the rules that it was read with; give its logs to use others")
    with ExitStack() as opened:
        if added or source:
            writer = opened.enter_context(RunWriter(None, extending=folder))
            _add_source(writer, source)
            if added:
                read_into(writer, [added], keep_raw=True, on_progress=None)
            run = writer.run
        run.exit_code = run.exit_code if exit_code is None else exit_code
        yield opened.enter_context(up_to_date(run))


@contextmanager
def of_files(
    locations: Sequence[Location],
    origin: Origin | None = None,
    store: Path | None = None,
    exit_code: int | None = None,
    site: SiteRules | None = None,
    watcher: Watcher | None = None,
    *,
    keep_raw: bool = False,
    scheduler: str | None = None,
    on_progress: OnProgress | None = None,
    on_kept: Callable[[Path], None] | None = None,
    tables: Tables | None = None,
    source: Path | None = None,
) -> Iterator[Run]:
    """The run is kept only if the block ends well. `tables` are its own, if it has been read already."""
    # A cluster's workers cannot see this host's temporary folder.
    scratch = Path.cwd() if scheduler and store is None else None
    with RunWriter(store, scratch=scratch) as writer, ExitStack() as cleanup:
        writer.exit_code, writer.rules, writer.origin = exit_code, site or SiteRules(), origin or Origin()
        _add_source(writer, source)
        if tables:
            writer.add(tables)
            writer.sources += (each.source for each in locations if not each.error)
        keep_raw |= store is not None
        has_every_call = bool(tables) or read_into(writer, locations, keep_raw, on_progress, scheduler, watcher)
        run = writer.run
        if not has_every_call:
            run.every_call = cache(lambda: _every_call(locations, cleanup.enter_context(RunWriter(None))))
        yield run
        if store is not None:
            folder = writer.keep()
            if on_kept:
                on_kept(folder)


def _add_source(writer: RunWriter, folder: Path | None) -> None:
    for path, rows in python_source.of_folder(folder).items() if folder else ():
        writer.add(rows)
        writer.sources.append(path)


def kept_run_among(paths: Sequence[str]) -> Path | None:
    if not paths:
        raise InputError("no path was given")
    kept = [run for path in paths if path != "-" and (run := find_kept_run(Path(path)))]
    if kept and len(paths) > 1:
        raise InputError(f"{kept[0]}: a stored run is diagnosed by itself, with no other path and no --store")
    return kept[0] if kept else None


def read_into(
    writer: RunWriter,
    locations: Sequence[Location],
    keep_raw: bool,
    on_progress: OnProgress | None,
    scheduler: str | None = None,
    watcher: Watcher | None = None,
) -> bool:
    """Returns whether all COLL lines were read. Raises InputError if nothing can be."""
    earlier = writer.run.table("files")["name"].to_list()
    writer.sources += (each.source for each in locations if not each.error)
    sources = sources_of(locations, on_progress, earlier, watcher)
    prefiltered: list[None] = []
    options = ReadOptions(
        catalogue.patterns(writer.rules.messages),
        ReadMode.LINES if keep_raw else ReadMode.CALLS if any(map(_comes_only_once, locations)) else ReadMode.DIAGNOSIS,
        on_prefiltered=lambda: prefiltered.append(None),
        known_logs=[locations[0].name] if len(locations) == 1 and not earlier else (),
    )
    with _cluster(scheduler, writer) if scheduler else threads() as workers:
        for rows in read_tables(sources, options, workers, len(earlier)):
            writer.add(rows)
    if not writer.run.table("files")["readable"].slice(len(earlier)).any():
        problems = dict(writer.run.table("problems").select("file", "problem").reverse().iter_rows())
        added = writer.run.table("files").slice(len(earlier)).select("file", "name")
        reasons = (f"{name}: {problems.get(file, 'empty')}" for file, name in added.iter_rows())
        raise InputError(f"nothing readable in the input ({wording.some_of(reasons) or 'an empty archive'})")
    return options.mode >= ReadMode.CALLS or not prefiltered


def _comes_only_once(location: Location) -> bool:
    return not (location.error or location.data or location.size or (location.path and location.path.is_file()))


def _every_call(locations: Sequence[Location], writer: RunWriter) -> pl.LazyFrame:
    """Read the input a second time."""
    options = ReadOptions(catalogue.patterns(catalogue.messages()), ReadMode.CALLS)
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


def sources_of(
    locations: Sequence[Location],
    on_progress: OnProgress | None = None,
    taken: Sequence[str] = (),
    watcher: Watcher | None = None,
) -> Iterator[Source]:
    return _named_apart(_sources(locations, on_progress, watcher), set(taken))


def _sources(
    locations: Sequence[Location], on_progress: OnProgress | None, watcher: Watcher | None = None
) -> Iterator[Source]:
    total, done = sum(location.size for location in locations), 0

    def on_read(size: int) -> None:
        nonlocal done
        done += size
        if on_progress:
            on_progress(done, total)

    for location in locations:
        sources = open_sources(location, on_read)
        yield from watcher(location, sources) if watcher else sources


def _named_apart(sources: Iterator[Source], taken: set[str]) -> Iterator[Source]:
    """Evidence names its file, so a second `job.log` becomes `job (2).log`."""
    for source in sources:
        if source.stream and source.name in taken:
            stem, suffix = splitext(source.name)  # noqa: PTH122  (a Path would tidy the name)
            source = replace(source, name=next(n for i in count(2) if (n := f"{stem} ({i}){suffix}") not in taken))
        taken.add(source.name)
        yield source
