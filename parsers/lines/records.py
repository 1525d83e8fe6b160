"""A piece of a log as numbered lines, and as the records that the processes wrote."""

import polars as pl

from stallscope.parsers.intake.pieces import Piece
from stallscope.parsers.lines import json_records, patterns, tears, wrappers, wraps
from stallscope.parsers.lines.style import Style


def read_lines(piece: Piece) -> pl.DataFrame:
    """`line` and `text` of the piece and its margins."""
    # The leading newline keeps polars from taking text that starts like zlib (`x^`) for compressed data.
    data = b"\n" + piece.with_margins
    lines = pl.read_lines(data if piece.is_utf8 else data.decode("utf-8", "replace").encode(), name="text")
    return lines.slice(1).with_row_index("line", piece.first_line - piece.lines_before)


def without_escapes(lines: pl.DataFrame, piece: Piece) -> pl.DataFrame:
    if any(mark in piece.with_margins for mark in (b"\x1b", b"\x00", b"\xef")):
        lines = lines.with_columns(pl.col("text").str.replace_all(patterns.ESCAPES, ""))
    if b"\xa0" in piece.with_margins:
        lines = lines.with_columns(pl.col("text").str.replace_all(patterns.HARD_SPACE, " "))
    return lines


def to_records(lines: pl.DataFrame, style: Style) -> pl.DataFrame:
    """`line`, `last_line`, `prefix`, `rank` and `text` of each record, in order."""
    lines = lines.with_columns(last_line="line")
    if style.json_records:
        lines = json_records.unwrapped(lines)
    if style.wrap:
        lines = lines.with_columns(width=pl.col("text").str.len_chars())
    if style.indent:
        lines = lines.with_columns(pl.col("text").str.strip_prefix(" " * style.indent))
    records = wraps.join_wrapped(wrappers.peel(lines, style), style).select("line", "last_line", "prefix", "text")
    return wrappers.with_logged_rank(wrappers.with_rank(tears.mend_torn(records, style), style))
