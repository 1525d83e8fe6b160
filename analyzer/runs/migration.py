"""Derive a stored run's tables again from its lines, so that it gains from this release. Its folder is not changed."""

from collections.abc import Iterator
from contextlib import contextmanager

import polars as pl

from stallscope.analyzer import catalogue
from stallscope.analyzer.runs.store import Run, RunWriter
from stallscope.parsers.intake import streams
from stallscope.parsers.intake.sources import Source
from stallscope.parsers.lines.damage import NOT_UTF8
from stallscope.parsers.reading.parts import Part
from stallscope.parsers.reading.plan import ReadMode, ReadOptions
from stallscope.parsers.reading.reader import read_tables
from stallscope.parsers.reading.workers import threads
from stallscope.parsers.schema import OF_PROFILES, SCHEMAS

_NOT_FROM_LINES = ("lines", "dumps", "groups", "timelines", "tensors", "timeline_events", "spans", "ticks", "cycles")
_FROM_LINES = [name for name in SCHEMAS if name not in (*_NOT_FROM_LINES, *OF_PROFILES, "sources")]


@contextmanager
def up_to_date(run: Run) -> Iterator[Run]:
    if run.is_current:
        yield run
        return
    files, pieces = run.table("files"), _pieces_by_file(run)
    sources = (
        Source(name, streams.of_blocks(_text(pieces[file], file)) if file in pieces else None)
        for file, name in files.select("file", "name").sort("file").iter_rows()
    )
    logs = set(files["name"]) if run.has_only_logs or len(pieces) == 1 else ()
    options = ReadOptions(catalogue.patterns(run.rules.messages), ReadMode.ROWS, known_logs=logs)
    with RunWriter(None) as writer, threads() as workers:
        for tables in read_tables(sources, options, workers):
            assert not isinstance(tables, Part)  # only a cluster's workers write parts of these tables
            writer.add({name: rows for name, rows in tables.items() if name in _FROM_LINES and name != "files"})
            if "files" in tables:
                is_skipped = pl.col("file").is_in(list(pieces)) & ~tables["files"]["readable"]
                writer.add({"files": files.with_columns(pl.col("readable") & ~is_skipped)})
        # Damage to the bytes, and the calls in a dump, are not in the lines.
        is_of_bytes = pl.col("lost") | pl.col("cut") | pl.col("line").is_null() | (pl.col("problem") == NOT_UTF8)
        writer.add({"problems": run.table("problems").filter(is_of_bytes)})
        writer.add({"calls": run.scan("calls").filter(pl.col("line").is_null()).collect()})
        current = run.with_tables(writer.run, _FROM_LINES)
        current.every_call = writer.run.every_call
        yield current


def _pieces_by_file(run: Run) -> dict[int, list[pl.LazyFrame]]:
    found: dict[int, list[pl.LazyFrame]] = {}
    for piece in run.pieces("lines"):
        for file in piece.select(pl.col("file").unique()).collect()["file"]:
            found.setdefault(file, []).append(piece)
    return found


def _text(pieces: list[pl.LazyFrame], file: int) -> Iterator[bytes]:
    """Each line keeps its number. A giant line has several rows, and of a timeline only stray text was kept."""
    reached = 1
    for piece in pieces:
        rows = piece.filter(file=file).select("line", "text").collect()
        breaks = pl.col("line").cast(pl.Int64) - pl.col("line").shift(1, fill_value=reached)
        lead = pl.lit("").str.pad_start(breaks.clip(0), "\n")
        yield rows.select((lead + pl.col("text")).str.join("")).item().encode()
        reached = rows["line"][-1]
    yield b"\n"
