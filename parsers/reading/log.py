"""A log in two stages: each piece is sieved on its own, then the few records that matter become tables."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import polars as pl

from stallscope.parsers import schema
from stallscope.parsers.formats import nccl, smi, stacks, stall_warnings
from stallscope.parsers.formats.messages import MessagePattern, parse_events
from stallscope.parsers.formats.pytorch import ranks, watchdog
from stallscope.parsers.intake.pieces import Piece, line_breaks
from stallscope.parsers.lines import (
    activity,
    batches,
    damage,
    floods,
    glue,
    patterns,
    quotes,
    records,
    stamps,
    tracebacks,
    wraps,
)
from stallscope.parsers.lines.repeats import TO_TEMPLATE, detached
from stallscope.parsers.lines.style import Style
from stallscope.parsers.schema import Tables

TIMELINE_EVENT = '"ph":'
SHAPES = "^(?:{})".format("|".join([*stall_warnings.SHAPES, *smi.SHAPES, *stacks.SHAPES]))
_RECORD = {"file": pl.UInt32, "line": pl.UInt32, "rank": pl.Int32} | dict.fromkeys(
    ["prefix", "text", "quote"], pl.String
)
_NOTABLE = {**_RECORD, "raised_at": pl.String, "repeats": pl.UInt32}
_MARK = {**_RECORD, "mark": pl.String, "kind": pl.UInt64, "since": pl.UInt32}
_LONGEST_MARK = 400
SMALLEST_BULK_BYTES = 2 << 20


@dataclass(frozen=True)
class SievedPiece:
    notable: pl.DataFrame
    marks: pl.DataFrame


def _any_of(literals: Iterable[str]) -> str:
    """For a few literals this is the fastest search that polars has. For thousands, `contains_any` is."""
    return "|".join(re.sub(r"[\\.+*?()|\[\]{}^$]", r"\\\g<0>", literal) for literal in sorted(set(literals)))


_PARTS_OF_A_WHOLE = (*stall_warnings.LITERALS, *stall_warnings.ROW_LITERALS, *smi.LITERALS, TIMELINE_EVENT)


@dataclass(frozen=True)
class Sieve:
    """A record that matters has one of these literals, or a known shape."""

    literals: tuple[str, ...]

    @classmethod
    def of(cls, messages: Sequence[MessagePattern]) -> "Sieve":
        known = (literal for message in messages for literal in message.literals)
        return cls((*known, *_PARTS_OF_A_WHOLE, *nccl.LITERALS, *watchdog.LITERALS, *ranks.LITERALS))

    @cached_property
    def of_templates(self) -> tuple[str, ...]:
        return tuple({literal.translate(TO_TEMPLATE) for literal in self.literals})


def without_floods(notable: pl.DataFrame) -> pl.DataFrame:
    """Rows of warnings, tables and stacks get their meaning from their neighbours, so all are kept."""
    return floods.thinned(notable, f"{_any_of(_PARTS_OF_A_WHOLE)}|{SHAPES}|{patterns.STALL_ROW}")


def sieve_piece(piece: Piece, style: Style, sieve: Sieve, keep_lines: bool) -> tuple[Tables, SievedPiece]:
    of_routine, others = _of_routine(piece, style, sieve)
    if others is None or keep_lines:
        raw = records.read_lines(piece)
        others = raw if others is None else others
    found = [of_routine] if of_routine else []
    if not (of_routine and others.is_empty()):
        lines = records.without_escapes(others, piece)
        own = records.to_records(lines, style)
        own = wraps.with_known_words(own, sieve.literals) if style.wrap else own
        own = tracebacks.with_raised_at(batches.with_file(own, piece))
        found.append(_of_records(own.filter(_is_own(piece)), lines, sieve))

    def joined(frames: list[pl.DataFrame]) -> pl.DataFrame:
        return frames[0] if len(frames) == 1 else pl.concat(frames).sort("line", maintain_order=True)

    marks = joined([each.marks for each in found])
    marks = activity.merge(marks) if len(found) > 1 else marks
    tables = {"collectives": batches.numbered_by_file(joined([each.collectives for each in found]), piece)}
    if problems := damage.problems(piece):
        tables["problems"] = pl.concat(problems)
    if keep_lines:
        printed = pl.concat(each.printed.select("line", "rank") for each in found)
        kept = _with_ranks(raw, printed).slice(piece.lines_before, raw.height - piece.lines_before - piece.lines_after)
        tables["lines"] = schema.conform("lines", batches.numbered_by_file(batches.with_file(kept, piece), piece))
    return tables, SievedPiece(*(batches.numbered_by_file(rows, piece) for rows in (found[-1].notable, marks)))


def _is_own(piece: Piece) -> pl.Expr:
    breaks = line_breaks(lambda start, length: piece.with_margins[start : start + length], piece.own)
    end = piece.first_line + breaks + (not piece.with_margins.endswith(b"\n", 0, piece.own.stop))
    return pl.col("line").is_between(piece.first_line, end, closed="left")


@dataclass(frozen=True)
class _Found:
    notable: pl.DataFrame
    marks: pl.DataFrame
    collectives: pl.DataFrame
    printed: pl.DataFrame  # `line` and `rank`


def _of_records(own: pl.DataFrame, lines: pl.DataFrame, sieve: Sieve) -> _Found:
    text = pl.col("text")
    collectives, rest = schema.empty("collectives"), own
    calls = own.with_row_index().filter(text.str.contains(nccl.COLLECTIVE, literal=True))
    if not calls.is_empty():
        collectives, nothing_else = nccl.parse_collectives(calls)
        rest = own.filter(pl.repeat(True, own.height, eager=True).scatter(nothing_else, False))
    notable = rest.filter(text.str.contains_any(list(sieve.literals)) | text.str.contains(SHAPES) | tracebacks.IS_KEPT)
    notable = without_floods(notable.with_columns(repeats=pl.lit(0, pl.UInt32)))
    if not notable.is_empty():
        notable = tracebacks.after_splitting(glue.split_glued(notable.with_row_index("record")))
    progress = rest.filter(text.str.contains(activity.PROGRESS)).filter(activity.IS_PROGRESS)
    spoken = activity.with_kind(own.filter(text != ""))
    marks = activity.marks(progress.with_columns(kind=pl.lit(None, pl.UInt64)), spoken).with_columns(
        text.str.head(_LONGEST_MARK)
    )
    return _Found(
        detached(quotes.with_quotes(notable, lines).select(*_NOTABLE)),
        detached(quotes.with_quotes(marks, lines).select(*_MARK)),
        collectives,
        own.select("line", "rank").filter(pl.col("line").is_first_distinct()),
    )


def _of_routine(piece: Piece, style: Style, sieve: Sieve) -> tuple[_Found | None, pl.DataFrame | None]:
    """What the routine lines say, and the other lines; or nothing, if they cannot be told apart."""
    if len(piece.own) < SMALLEST_BULK_BYTES:
        return None, None
    from stallscope.parsers.reading import routine

    if (split := routine.split(piece, style, sieve.of_templates, SHAPES)) is None:
        return None, None
    text = pl.col("text").str.head(_LONGEST_MARK)
    marks = split.marks.with_columns(text, quote=text).select(*_MARK)
    return _Found(pl.DataFrame(schema=_NOTABLE), marks, split.collectives, split.printed), split.others


def _with_ranks(lines: pl.DataFrame, printers: pl.DataFrame) -> pl.DataFrame:
    unknown = pl.repeat(None, lines.height, dtype=pl.Int32, eager=True)
    return lines.with_columns(rank=unknown.scatter(printers["line"] - lines["line"][0], printers["rank"]))


def in_file_order(pieces: Sequence[tuple[Tables, SievedPiece]]) -> tuple[Tables, SievedPiece]:
    """Pieces that each hold whole files, as one."""
    if len(pieces) == 1:
        return pieces[0]

    def joined(frames: Iterable[pl.DataFrame]) -> pl.DataFrame:
        return pl.concat(frames).sort("file", maintain_order=True)

    names = {name for tables, _ in pieces for name in tables}
    return (
        {name: joined(tables[name] for tables, _ in pieces if name in tables) for name in sorted(names)},
        SievedPiece(joined(each.notable for _, each in pieces), joined(each.marks for _, each in pieces)),
    )


def parse_notable(found: SievedPiece, messages: Sequence[MessagePattern], names: Mapping[int, str]) -> Tables:
    kept = stamps.with_time(ranks.with_global_ranks(pl.concat([found.notable, found.marks], how="diagonal"), names))
    notable, marks = kept.head(found.notable.height).drop("mark", "kind", "since"), kept.slice(found.notable.height)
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
