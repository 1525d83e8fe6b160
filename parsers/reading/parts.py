"""Rows that were written where they were parsed, so that they need not cross the network."""

import secrets
from functools import cache
from io import BytesIO
from pathlib import Path

import polars as pl
from msgspec import Struct

from stallscope.parsers.schema import Tables, empty

_LARGE_TABLES = ("lines", "collectives", "timeline_events", "spans", "ticks", "cycles", "profile_spans")


class Part(Struct, frozen=True):
    table: str
    path: Path
    rows: int


def write(frame: pl.DataFrame, path: Path, is_compressed: bool = True) -> None:
    frame.write_parquet(path, compression="lz4" if is_compressed else "uncompressed")


@cache
def of_no_rows(table: str) -> bytes:
    """Most tables of a small run are empty."""
    empty(table).write_parquet(file := BytesIO())
    return file.getvalue()


def set_aside(tables: Tables, folder: Path) -> list[Part]:
    """Move the large tables into files. A task that is run again writes new ones."""
    parts = []
    for name in _LARGE_TABLES:
        if name in tables and not (frame := tables.pop(name)).is_empty():
            parts.append(Part(name, folder / f"{secrets.token_hex(8)}.parquet", frame.height))
            write(frame, parts[-1].path)
    return parts
