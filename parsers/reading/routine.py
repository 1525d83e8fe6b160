"""Set aside the lines that say nothing but who printed them, that training went on, or which collective was called.

They are nearly all of a large log, and are told by their templates, so that each needs only a few look-ups. The
result is the same as if they had been made into records.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import polars as pl

from stallscope.parsers import schema
from stallscope.parsers.formats import nccl
from stallscope.parsers.intake.pieces import Piece
from stallscope.parsers.lines import activity, batches, patterns, tears, wrappers, wraps
from stallscope.parsers.lines.bulk.buffer import LONGEST_RANGE, Buffer, Offsets, Ranges
from stallscope.parsers.lines.bulk.memo import Memo
from stallscope.parsers.lines.style import Style

_NO_RANK = -1
_ARGUMENTS = Memo(nccl.parse_arguments)


@dataclass(frozen=True)
class Split:
    marks: pl.DataFrame
    collectives: pl.DataFrame
    printed: pl.DataFrame  # `line` and `rank` of the routine lines
    others: pl.DataFrame  # `line` and `text` of the rest


def split(piece: Piece, style: Style, literals: tuple[str, ...], shapes: str) -> Split | None:
    """None where lines depend on their neighbours. A template may matter if it has a literal or a shape."""
    if style.wrap or style.json_records or style.indent or not piece.is_utf8:
        return None
    buffer = Buffer(piece.with_margins)
    lines = buffer.lines()
    if lines.lengths.max() > LONGEST_RANGE:
        return None
    return _splitter(style, literals, shapes).split(piece, buffer, lines)


class _Splitter:
    def __init__(self, style: Style, literals: tuple[str, ...], shapes: str) -> None:
        self._style, self._literals, self._shapes = style, literals, shapes
        self._templates, self._prefixes = Memo(self._traits, of_templates=True), Memo(self._parse_prefixes)
        self._callers = Memo(self._parse_callers)

    def split(self, piece: Piece, buffer: Buffer, lines: Ranges) -> Split | None:
        calls, fields = self._calls(buffer, lines)
        rest = np.delete(np.arange(len(lines)), calls)
        traits = self._templates.of(buffer, lines[rest])
        if traits.array("needs_neighbours").any():
            return None
        ranks, bodies = np.empty(len(lines), np.int32), lines.starts.copy()
        bodies[calls] += fields["prefix_bytes"].to_numpy()
        bodies[rest] += traits.array("prefix_bytes")
        ranks[calls] = fields["tag"].to_numpy()
        prefixes = self._prefixes.of(buffer, Ranges(lines.starts, bodies)[rest])
        ranks[rest] = prefixes.array("tag")
        others, is_progress = rest[traits.array("may_matter")], np.zeros(len(lines), bool)
        is_progress[rest] = traits.array("is_progress")
        kinds = np.zeros(len(lines), np.uint64)
        kinds[rest] = traits.array("kind") + prefixes.array("kind") * (traits.array("kind") != 0)

        first_line = piece.first_line - piece.lines_before
        is_wanted = (lines.starts >= piece.own.start) & (lines.starts < piece.own.stop)
        is_wanted[others] = False
        table = pl.DataFrame(
            {"rank": ranks, "is_wanted": is_wanted, "is_progress": is_progress, "is_said": lines.stops > bodies}
        ).with_row_index("line", first_line)
        table = table.with_columns(kind=kinds).with_columns(
            pl.when(pl.col("rank") != _NO_RANK).then("rank"), pl.when(pl.col("kind") != 0).then("kind")
        )
        printed = batches.with_file(table.filter("is_wanted"), piece)
        marks = activity.marks(printed.filter("is_progress"), printed.filter("is_said"))
        rows = marks["line"].to_numpy().astype(np.int64) - first_line
        marks = marks.with_columns(
            buffer.strings(Ranges(bodies, lines.stops)[rows]), prefix=buffer.strings(Ranges(lines.starts, bodies)[rows])
        )
        collectives = batches.with_file(table[calls].hstack(fields).filter("is_wanted"), piece)
        unsettled = pl.DataFrame([pl.Series("line", others + first_line, pl.UInt32), buffer.strings(lines[others])])
        return Split(marks, schema.conform("collectives", collectives), printed, unsettled)

    def _calls(self, buffer: Buffer, lines: Ranges) -> tuple[Offsets, pl.DataFrame]:
        """The lines that are a COLL line and nothing else, and their fields."""
        rows, at = buffer.first_in_each(lines, nccl.COLLECTIVE.encode(), b"C")
        number = at + len(nccl.COLLECTIVE)
        op_count, after = buffer.numbers(number, 16, 15)
        callers = self._callers.of(buffer, Ranges(lines.starts[rows], at))
        arguments = _ARGUMENTS.of(buffer, Ranges(np.minimum(after + 1, lines.stops[rows]), lines.stops[rows]))
        is_pure = callers.array("starts_it") & arguments.array("ends_it") & (after > number)
        is_pure &= buffer.at(after) == ord(" ")
        fields = [
            *callers.columns("prefix_bytes", "tag", "host", "pid", "device", "op", where=is_pure),
            *arguments.columns("count", "datatype", "comm", "size", where=is_pure),
            pl.Series("op_count", op_count[is_pure]),
        ]
        return rows[is_pure], pl.DataFrame(fields)

    def _parse_callers(self, callers: pl.DataFrame) -> pl.DataFrame:
        peeled = wrappers.with_rank(wrappers.peel(callers, self._style), self._style)
        return nccl.parse_callers(peeled).hstack(peeled.select(_TAG, _PREFIX_BYTES))

    def _parse_prefixes(self, prefixes: pl.DataFrame) -> pl.DataFrame:
        return wrappers.with_rank(prefixes.select(prefix="text", text=pl.lit("")), self._style).select(
            _TAG, kind=activity.OF_PREFIX
        )

    def _traits(self, templates: pl.DataFrame) -> pl.DataFrame:
        text = pl.col("text")
        cleaned = templates.with_columns(text.str.replace_all(patterns.ESCAPES, ""), raw=text)
        return wrappers.peel(cleaned, self._style).select(
            _PREFIX_BYTES,
            is_progress=activity.IS_PROGRESS,
            kind=activity.OF_TEXT.fill_null(0),
            may_matter=text.str.contains_any(list(self._literals))
            | text.str.contains(self._shapes)
            | text.str.contains(rf"^{patterns.EXCEPTION}|[\r\x08]|{nccl.COLLECTIVE}")
            | pl.col("raw").str.contains(f"{patterns.ESCAPES}|{patterns.HARD_SPACE}")
            | wrappers.starts_with_device(),
            needs_neighbours=tears.has_tag(self._style)
            | wrappers.has_logged_rank()
            | wraps.starts_message()
            | text.str.contains(f"^(?:{patterns.LINE_TIME})?{patterns.FRAME}"),
        )


_TAG = pl.col("rank").fill_null(_NO_RANK).alias("tag")
_PREFIX_BYTES = pl.col("prefix").str.len_bytes().alias("prefix_bytes")
_splitter = lru_cache(maxsize=8)(_Splitter)
