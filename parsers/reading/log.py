"""Make an excerpt of a log into records on its own, and keep the few that matter."""

import re
from collections.abc import Iterable, Sequence
from enum import Flag, auto
from functools import lru_cache

import polars as pl
from msgspec import Struct

from stallscope.parsers import schema
from stallscope.parsers.formats import nccl, smi, stacks, stall_warnings
from stallscope.parsers.formats.messages import MessagePattern
from stallscope.parsers.formats.pytorch import ranks, watchdog
from stallscope.parsers.formats.smi import amd, column_shapes, loops
from stallscope.parsers.intake.pieces import Piece
from stallscope.parsers.lines import (
    activity,
    batches,
    counters,
    identical_repeats,
    joined_lines,
    patterns,
    quotes,
    records,
    tracebacks,
    wraps,
)
from stallscope.parsers.lines.excerpts import Excerpt
from stallscope.parsers.lines.repeats import TO_TEMPLATE, detached, with_templates
from stallscope.parsers.lines.searches import has_literal_or_start
from stallscope.parsers.lines.style import Style
from stallscope.parsers.reading import repeat_suppression
from stallscope.parsers.schema import Tables

TIMELINE_EVENT = '"ph":'
SHAPES = "^(?:{})".format("|".join([*stall_warnings.SHAPES, *smi.SHAPES, *stacks.SHAPES]))
_RECORD = {"file": pl.UInt32, "line": pl.UInt32, "rank": pl.Int32} | dict.fromkeys(
    ["prefix", "text", "quote"], pl.String
)
_NOTABLE = {**_RECORD, "raised_at": pl.String, "repeats": pl.UInt32}
_MARK = {**_RECORD, "mark": pl.String, "kind": pl.UInt64, "since": pl.UInt32, "series": pl.UInt64, "label": pl.String}
_LONGEST_MARK = 400
_WHOLE_LOG = 1 << 60


class PrefilteredPiece(Struct, frozen=True):
    notable: pl.DataFrame
    marks: pl.DataFrame


_PARTS_OF_A_WHOLE = (*stall_warnings.LITERALS, *stall_warnings.ROW_LITERALS, *smi.LITERALS, TIMELINE_EVENT)
# Lines of a known shape have no literal of their own, and stand below one of these.
BLOCK_OPENERS = (*_PARTS_OF_A_WHOLE, *smi.OPENERS, *amd.OPENERS, *stacks.OPENERS)
_HAS_NEIGHBOURS = has_literal_or_start(_PARTS_OF_A_WHOLE, [SHAPES]) | pl.col("text").str.contains(patterns.STALL_ROW)


class Prefilter(Struct, frozen=True):
    """A record that matters has one of these literals, or a known shape."""

    literals: tuple[str, ...]
    messages: tuple[MessagePattern, ...]
    every_row: bool  # is wanted in the tables, and not only what a diagnosis needs

    @classmethod
    def of(cls, messages: Sequence[MessagePattern], every_row: bool = False) -> "Prefilter":
        known = (literal for message in messages for literal in message.literals)
        literals = (*known, *_PARTS_OF_A_WHOLE, *nccl.LITERALS, *watchdog.LITERALS, *ranks.LITERALS)
        return cls(literals, tuple(messages), every_row)


class Wanted(Flag):
    FINDINGS = auto()
    COLLECTIVES = auto()
    LINES = auto()


def without_floods(notable: pl.DataFrame, prefilter: Prefilter) -> pl.DataFrame:
    """Rows of warnings, tables and stacks get their meaning from their neighbours, so none goes on its own."""
    return identical_repeats.thinned(notable if prefilter.every_row else loops.thinned(notable), _HAS_NEIGHBOURS)


def without_needless_rows(notable: pl.DataFrame, prefilter: Prefilter) -> pl.DataFrame:
    """Only after glued records are split, or one message could take another with it."""
    return notable if prefilter.every_row else repeat_suppression.thinned(notable, prefilter.messages, _HAS_NEIGHBOURS)


def parse(
    excerpt: Excerpt, style: Style, prefilter: Prefilter, wanted: Wanted
) -> tuple[Tables, PrefilteredPiece | None]:
    lines = records.without_escapes(excerpt.lines) if excerpt.has_escapes else excerpt.lines
    written = records.to_records(lines, style)
    written = wraps.with_known_words(written, prefilter.literals) if style.wrap else written
    written = batches.with_file(written, excerpt)
    written = tracebacks.with_raised_at(written) if Wanted.FINDINGS in wanted else written
    own = written.filter(excerpt.is_own)
    own, templates = with_templates(own) if Wanted.FINDINGS in wanted else (own, None)
    collectives, rest = nccl.split_collectives(own)
    tables = {"collectives": collectives} if Wanted.COLLECTIVES in wanted else {}
    if Wanted.LINES in wanted:
        printers = own.select("line", "rank").filter(pl.col("line").is_first_distinct())
        kept = _with_ranks(excerpt.lines, printers).filter(excerpt.is_own)
        tables["lines"] = schema.conform("lines", batches.with_file(kept, excerpt))
    tables = {name: batches.numbered_by_file(rows, excerpt) for name, rows in tables.items()}
    if templates is None:
        return tables, None
    notable = detached(_notable(rest, templates, lines, prefilter, excerpt.repeats))
    marks = detached(_marks(own, rest, templates, lines), shared=notable["text"])
    return tables, PrefilteredPiece(*(batches.numbered_by_file(rows, excerpt) for rows in (notable, marks)))


def _notable(
    own: pl.DataFrame, templates: pl.Series, lines: pl.DataFrame, prefilter: Prefilter, repeats: pl.DataFrame | None
) -> pl.DataFrame:
    has_literal = _have_any(own, templates, prefilter.literals)
    notable = own.filter(pl.col("text").str.contains(SHAPES) | tracebacks.IS_KEPT | has_literal)
    left_out = pl.lit(0, pl.UInt32)
    if repeats is not None:
        counts = repeats.group_by("line").sum()
        left_out = pl.col("line").replace_strict(counts["line"], counts["repeats"], default=0, return_dtype=pl.UInt32)
    notable = notable.with_columns(repeats=left_out * pl.col("line").is_last_distinct())
    notable = without_floods(notable, prefilter)
    if not notable.is_empty():
        notable = tracebacks.after_splitting(joined_lines.split_glued(notable.with_row_index("record")))
    return quotes.with_quotes(without_needless_rows(notable, prefilter), lines).select(*_NOTABLE)


def _have_any(records: pl.DataFrame, templates: pl.Series, literals: tuple[str, ...]) -> pl.Series:
    """Whether each record holds one of the literals. Its template tells, unless the literal has a digit."""
    plain, with_digits, their_templates = _by_digits(literals)
    found = templates.str.contains_any(plain)[records["template"]]
    if len(unsure := (templates.str.contains_any(their_templates)[records["template"]] & ~found).arg_true()):
        found.scatter(unsure, records["text"][unsure].str.contains_any(with_digits))
    return found


@lru_cache(maxsize=1)
def _by_digits(literals: tuple[str, ...]) -> tuple[list[str], list[str], list[str]]:
    """Those without a digit, the others, and the templates of the others."""
    with_digits = set(filter(re.compile("[0-9]").search, literals))
    templates = [literal.encode().translate(TO_TEMPLATE).decode() for literal in with_digits]
    return list(set(literals) - with_digits), list(with_digits), templates


def _marks(own: pl.DataFrame, without_calls: pl.DataFrame, templates: pl.Series, lines: pl.DataFrame) -> pl.DataFrame:
    text = pl.col("text")
    spoken = activity.with_kind(own.filter(text != ""), templates)
    marks = activity.marks(counters.with_series(without_calls, templates), spoken)
    if lines.height and lines["line"][-1] - lines["line"][0] >= lines.height:
        marks = activity.spread(marks, activity.LONGEST_SAMPLE)
    marks = marks.with_columns(text.str.head(_LONGEST_MARK), quote=text.str.head(_LONGEST_MARK))
    is_cited = ~marks["mark"].is_in(["series", "start-up"])  # a long series is spared the search for its quotes
    rows, cited = is_cited.arg_true(), quotes.with_quotes(marks.filter(is_cited), lines)
    return marks.select(*_MARK).with_columns(
        marks[name].clone().scatter(rows, cited[name]) for name in ("line", "quote")
    )


def _with_ranks(lines: pl.DataFrame, printers: pl.DataFrame) -> pl.DataFrame:
    unknown = pl.repeat(None, lines.height, dtype=pl.Int32, eager=True)
    return lines.with_columns(rank=unknown.scatter(printers["line"] - lines["line"][0], printers["rank"]))


def in_file_order(pieces: Sequence[tuple[Tables, PrefilteredPiece | None]]) -> tuple[Tables, PrefilteredPiece | None]:
    """Pieces that each hold whole files, as one."""
    if len(pieces) == 1:
        return pieces[0]

    def joined(frames: Iterable[pl.DataFrame]) -> pl.DataFrame:
        return pl.concat(frames).sort("file", maintain_order=True)

    names = {name for tables, _ in pieces for name in tables}
    found = [each for _, each in pieces if each]
    return (
        {name: joined(tables[name] for tables, _ in pieces if name in tables) for name in sorted(names)},
        PrefilteredPiece(joined(each.notable for each in found), joined(each.marks for each in found)),
    )


def window_for(head: bytes, style: Style, usual: int) -> int:
    """nvidia-smi's CSV, `dmon` and `pmon` are read whole. Their rows can stand any distance below their header."""
    if not any(opener.encode() in head for opener in smi.OPENERS):
        return usual
    texts = records.to_records(records.without_escapes(Excerpt.whole(Piece.whole(0, head)).lines), style)["text"]
    return _WHOLE_LOG if 5 * texts.str.contains(f"^(?:{column_shapes.ROW})").sum() > len(texts) else usual
