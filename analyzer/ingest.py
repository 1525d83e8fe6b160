"""From paths to a Diagnosis: read logs into a run, or open one that was kept."""

from collections.abc import Callable, Iterator, Sequence
from os import PathLike, fspath
from pathlib import Path

from stallscope.analyzer import catalogue, wording
from stallscope.analyzer.analysis import analyse, inputs
from stallscope.analyzer.diagnosis import Diagnosis
from stallscope.analyzer.store import Run, RunWriter, find_kept_run, is_run_folder, open_run
from stallscope.parsers.errors import InputError
from stallscope.parsers.reader import ReadOptions, read_tables
from stallscope.parsers.sources import Source, find_files, open_sources


def diagnose(
    paths: Sequence[str | PathLike[str]],
    *,
    store: str | PathLike[str] | None = None,
    on_progress: Callable[[int, int], None] | None = None,
    on_kept: Callable[[Path], None] | None = None,
) -> Diagnosis:
    """Analyse files, folders, archives, `-` for standard input, or one kept run.

    With `store`, the run is kept in a new folder there, which is passed to `on_kept`. `on_progress` gets the bytes
    read so far and the total, which is 0 if unknown. Raises InputError if nothing can be read.
    """
    typed = [fspath(path) for path in paths]
    if not typed:
        raise InputError("no path was given")
    if kept := [run for path in typed if path != "-" and (run := find_kept_run(Path(path)))]:
        if len(typed) > 1 or store is not None:
            raise InputError(f"{kept[0]}: a kept run is diagnosed by itself, with no other path and no --store")
        return analyse(open_run(kept[0]))
    sources = _sources(typed, on_progress)
    writer = RunWriter(None if store is None else Path(store))
    try:
        for tables in read_tables(sources, ReadOptions(catalogue.patterns(), keep_raw=store is not None)):
            writer.add(tables)
        _require_something_readable(writer.run)
        diagnosis = analyse(writer.run)
        if store is not None:
            folder = writer.keep()
            if on_kept:
                on_kept(folder)
        return diagnosis
    finally:
        writer.discard()


def _sources(paths: list[str], on_progress: Callable[[int, int], None] | None) -> Iterator[Source]:
    locations = find_files(paths, skip_folder=is_run_folder)
    total, done = sum(location.size for location in locations), 0

    def on_read(count: int) -> None:
        nonlocal done
        done += count
        if on_progress:
            on_progress(done, total)

    return (source for location in locations for source in open_sources(location, on_read))


def _require_something_readable(run: Run) -> None:
    if not run.table("files")["readable"].any():
        reasons = (f"{each.file}: {each.problems[0].text if each.problems else 'empty'}" for each in inputs(run))
        raise InputError(f"nothing readable in the input ({wording.some_of(reasons) or 'an empty archive'})")
