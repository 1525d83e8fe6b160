"""A piece of a log as numbered lines, and as the records that the processes wrote."""

import polars as pl

from stallscope.parsers.pieces import Piece
from stallscope.parsers.text import patterns, tears, wrappers, wraps
from stallscope.parsers.text.style import Style


def read_lines(piece: Piece) -> tuple[pl.DataFrame, int | None]:
    """`line` and `text` of the piece and its margins, and the first own line that is not valid UTF-8."""
    # The leading newline keeps polars from taking text that starts like zlib (`x^`) for compressed data.
    data = b"\n" + piece.with_margins
    invalid_line = None
    try:
        lines = pl.read_lines(data, name="text")
    except pl.exceptions.ComputeError:
        lines = pl.read_lines(data.decode("utf-8", "replace").encode(), name="text")
        try:
            piece.data.decode()
        except UnicodeDecodeError as error:
            invalid_line = piece.first_line + piece.data.count(b"\n", 0, error.start)
    first = piece.first_line - piece.lines_before
    return lines.slice(1).with_row_index("line", first), invalid_line


def without_escapes(lines: pl.DataFrame, piece: Piece) -> pl.DataFrame:
    if any(mark in piece.with_margins for mark in (b"\x1b", b"\x00", b"\xef")):
        return lines.with_columns(pl.col("text").str.replace_all(patterns.ESCAPES, ""))
    return lines


def _from_docker_json(line: pl.Expr) -> pl.Expr:
    text = line.str.json_path_match("$.log").str.strip_chars_end("\r\n").str.replace_all(patterns.ESCAPES, "")
    time = (line.str.extract(r'"time": ?"([^"]+)"') + " ").fill_null("")
    return pl.coalesce(time + text, line)


def to_records(lines: pl.DataFrame, style: Style) -> pl.DataFrame:
    """`line`, `last_line`, `prefix`, `rank` and `text` of each record, in order."""
    lines = lines.with_columns(last_line="line")
    if style.docker_json:
        lines = lines.with_columns(text=_from_docker_json(pl.col("text")))
    if style.wrap:
        lines = lines.with_columns(width=pl.col("text").str.len_chars())
    if style.indent:
        lines = lines.with_columns(pl.col("text").str.strip_prefix(" " * style.indent))
    records = wraps.join_wrapped(wrappers.peel(lines, style), style).select("line", "last_line", "prefix", "text")
    return wrappers.with_rank(tears.mend_torn(records, style), style)
