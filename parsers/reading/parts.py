"""Rows that were written where they were parsed, so that they need not cross the network or wait for one writer."""

import secrets
from functools import cache
from io import BytesIO
from pathlib import Path

import polars as pl
from msgspec import Struct

from stallscope.parsers.lines.style import Style
from stallscope.parsers.schema import Tables, empty

_LARGE_TABLES = ("lines", "collectives", "timeline_events", "spans", "ticks", "cycles", "profile_spans")


class Part(Struct, frozen=True):
    table: str
    parquet: Path | bytes
    rows: int
    unparsed: dict[int, Style] = {}  # the files whose lines have no ranks yet


def write(frame: pl.DataFrame, file: Path | BytesIO, is_compressed: bool = True) -> None:
    frame.write_parquet(file, compression="snappy" if is_compressed else "uncompressed")


def as_parquet(frame: pl.DataFrame) -> bytes:
    write(frame, file := BytesIO())
    return file.getvalue()


@cache
def of_no_rows(table: str) -> bytes:
    """Most tables of a small run are empty."""
    return as_parquet(empty(table))


def set_aside(tables: Tables, folder: Path) -> list[Part]:
    """Move the large tables into files. A task that is run again writes new ones."""
    parts = []
    for name in _LARGE_TABLES:
        if name in tables and not (frame := tables.pop(name)).is_empty():
            write(frame, path := folder / f"{secrets.token_hex(8)}.parquet")
            parts.append(Part(name, path, frame.height))
    return parts
