"""Rows that were written where they were parsed, so that they need not cross the network or wait for one writer."""

import secrets
from functools import cache
from io import BytesIO
from pathlib import Path

import polars as pl
from msgspec import Struct
from msgspec.structs import replace

from stallscope.parsers.errors import InputError, describe_error
from stallscope.parsers.lines.style import Style
from stallscope.parsers.schema import Tables, empty

_LARGE_TABLES = ("lines", "collectives", "timeline_events", "spans", "ticks", "cycles", "profile_spans")


class Part(Struct, frozen=True):
    table: str
    parquet: Path | bytes
    rows: int
    unparsed: dict[int, Style] = {}  # the files whose lines have no ranks yet

    def move_to(self, path: Path) -> None:
        if isinstance(self.parquet, Path):
            self.parquet.rename(path)
        else:
            path.write_bytes(self.parquet)


def write(frame: pl.DataFrame, file: Path | BytesIO, is_compressed: bool = True) -> None:
    frame.write_parquet(file, compression="lz4" if is_compressed else "uncompressed")


def as_parquet(frame: pl.DataFrame) -> bytes:
    write(frame, file := BytesIO())
    return file.getvalue()


@cache
def of_no_rows(table: str) -> bytes:
    """Most tables of a small run are empty."""
    return as_parquet(empty(table))


def set_aside(tables: Tables, folder: Path) -> list[Part]:
    """Move the large tables into files."""
    large = {name: tables.pop(name) for name in _LARGE_TABLES if name in tables}
    return [on_disk(Part(name, as_parquet(rows), rows.height), folder) for name, rows in large.items() if rows.height]


def on_disk(part: Part, folder: Path) -> Part:
    """A task that is run again writes a new file."""
    path = folder / f"{secrets.token_hex(8)}.parquet"
    try:
        part.move_to(path)
    except OSError as error:
        raise InputError(f"{folder}: cannot write there: {describe_error(error)}") from error
    return replace(part, parquet=path)
