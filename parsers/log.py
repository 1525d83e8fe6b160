"""A log in two stages: each piece is sieved on its own, then the few records that matter become tables."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import polars as pl

from stallscope.parsers import activity, batches, nccl, schema, smi, stacks, stall_warnings, stamps, tracebacks
from stallscope.parsers.messages import MessagePattern, parse_events
from stallscope.parsers.pieces import Piece
from stallscope.parsers.pytorch import ranks, watchdog
from stallscope.parsers.schema import Tables
from stallscope.parsers.text import glue, quotes, records
from stallscope.parsers.text.style import Style

TIMELINE_EVENT = '"ph":'
_NOTABLE = ["file", "line", "rank", "prefix", "text", "quote", "raised_at"]
_LONGEST_MARK = 400


@dataclass(frozen=True)
class SievedPiece:
    tables: Tables
    notable: pl.DataFrame
    marks: pl.DataFrame


def sieve_pattern(messages: Sequence[MessagePattern]) -> str:
    """One regular expression of literals, which is the fastest search that polars has."""
    literals = {literal for message in messages for literal in message.literals}
    literals |= {*stall_warnings.LITERALS, *stall_warnings.ROW_LITERALS, *nccl.LITERALS, *smi.LITERALS, TIMELINE_EVENT}
    literals |= {*watchdog.LITERALS, *ranks.LITERALS}
    return "|".join(re.sub(r"[\\.+*?()|\[\]{}^$]", r"\\\g<0>", literal) for literal in sorted(literals))


_SHAPES = "^(?:{})".format("|".join([*stall_warnings.SHAPES, *smi.SHAPES, *stacks.SHAPES]))


def sieve_piece(piece: Piece, style: Style, sieve: str, keep_lines: bool) -> SievedPiece:
    raw, invalid_line = records.read_lines(piece)
    lines = records.without_escapes(raw, piece)
    end = piece.first_line + piece.line_breaks + (not piece.data.endswith(b"\n"))
    is_own = pl.col("line").is_between(piece.first_line, end, closed="left")
    own = tracebacks.with_raised_at(batches.with_file(records.to_records(lines, style), piece)).filter(is_own)

    text = pl.col("text")
    tables, rest = {}, own
    calls = own.with_row_index().filter(text.str.contains(nccl.COLLECTIVE, literal=True))
    if not calls.is_empty():
        tables["collectives"], nothing_else = nccl.parse_collectives(batches.numbered_by_file(calls, piece))
        rest = own.filter(pl.repeat(True, own.height, eager=True).scatter(nothing_else, False))
    matters = text.str.contains(sieve) | text.str.contains(_SHAPES) | pl.col("raised_at").is_not_null()
    notable = rest.filter(matters)
    if not notable.is_empty():
        notable = tracebacks.after_splitting(glue.split_glued(notable.with_row_index("record")))
    marks = activity.marks(own, rest).with_columns(text.str.head(_LONGEST_MARK))

    if invalid_line is not None:
        tables["problems"] = schema.problem(piece.file, "bytes that are not UTF-8 were replaced", invalid_line)
    if keep_lines:
        ranks = own.select("line", "rank").unique("line", keep="first")
        kept = raw.filter(is_own).join(ranks, on="line", how="left", maintain_order="left")
        tables["lines"] = schema.conform("lines", batches.numbered_by_file(batches.with_file(kept, piece), piece))
    return SievedPiece(
        tables,
        _detached(batches.numbered_by_file(quotes.with_quotes(notable, lines), piece).select(_NOTABLE)),
        _detached(batches.numbered_by_file(quotes.with_quotes(marks, lines), piece).select(*_NOTABLE, "mark")),
    )


def _detached(frame: pl.DataFrame) -> pl.DataFrame:
    """Copy the strings: as views they would keep the whole piece in memory."""
    return frame.with_columns(pl.col(pl.String) + "")


def parse_notable(
    notable: pl.DataFrame, marks: pl.DataFrame, messages: Sequence[MessagePattern], names: Mapping[int, str]
) -> Tables:
    kept = stamps.with_time(ranks.with_global_ranks(pl.concat([notable, marks], how="diagonal"), names))
    notable, marks = kept.head(notable.height).drop("mark"), kept.slice(notable.height)
    tables = {"activity": schema.conform("activity", marks.sort("file", "line", "mark", "rank", "text"))}
    if notable.is_empty():
        return tables
    notable = stamps.mend_glued_hosts(stamps.with_process(notable))
    return tables | {
        "events": parse_events(notable, messages),
        "waits": stall_warnings.parse_waits(notable),
        "calls": watchdog.parse_calls(notable),
        "stacks": stacks.parse_frames(notable),
        **nccl.parse_setup(notable),
        **smi.parse_snapshots(notable),
    }
