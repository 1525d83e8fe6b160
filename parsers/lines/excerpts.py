"""Lines of a log that are read together, with the numbers that they have in it."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import pairwise

import polars as pl
from msgspec import Struct
from msgspec.structs import replace

from stallscope.parsers.intake.pieces import Piece, is_utf8
from stallscope.parsers.lines import patterns

AFTER_A_GAP = (pl.col("line") > pl.col("last_line").cum_max().shift(1) + 1).fill_null(False)  # that the prefilter left
_LINES_IN_A_MARGIN = 1000
_SPLIT_IN_PYTHON_BYTES = 256 << 10  # in less time than polars takes to start a query


class Excerpt(Struct, frozen=True):
    file: int
    lines: pl.DataFrame  # `line` and `text`
    own: range  # the other lines are there only to show a torn or wrapped line whole
    has_escapes: bool
    repeats: pl.DataFrame | None = None  # by `line`, how many copies of it were left out
    files: pl.DataFrame | None = None  # if it is a batch of whole files

    @classmethod
    def whole(cls, piece: Piece) -> "Excerpt":
        first = piece.first_line - piece.lines_before
        lines = decoded_lines(piece.with_margins).to_frame().with_row_index("line", first)
        own = range(piece.first_line, first + lines.height - piece.lines_after)
        return cls(piece.file, lines, own, has_escapes(piece.with_margins), files=piece.files)

    @classmethod
    def joined(cls, parts: Sequence["Excerpt"]) -> "Excerpt":
        """They follow each other in one file, and share no line of their own."""
        first, last = parts[0], parts[-1]
        if first is last:
            return first
        cuts = [[bisect_left(part.lines["line"], end) for end in (part.own.start, part.own.stop)] for part in parts]
        cuts[0][0], cuts[-1][1] = 0, last.lines.height
        lines = [part.lines.slice(start, stop - start) for part, (start, stop) in zip(parts, cuts, strict=True)]
        repeats = [part.repeats for part in parts if part.repeats is not None]
        return cls(
            first.file,
            pl.concat(lines, rechunk=True),
            range(first.own.start, last.own.stop),
            any(part.has_escapes for part in parts),
            pl.concat(repeats) if repeats else None,
        )

    def in_parts(self, most_lines: int) -> Iterator["Excerpt"]:
        """Of equal length, with margins of their own."""
        numbers = self.lines["line"]
        step = len(numbers) // (len(numbers) // most_lines + 1) + 1
        inner = [line for line in numbers[step::step] if self.own.start < line < self.own.stop]
        for start, stop in pairwise([self.own.start, *inner, self.own.stop]):
            first = max(0, bisect_left(numbers, start) - _LINES_IN_A_MARGIN) if start in inner else 0
            last = bisect_left(numbers, stop) + _LINES_IN_A_MARGIN if stop in inner else len(numbers)
            yield replace(self, lines=self.lines[first:last], own=range(start, stop))

    @property
    def is_own(self) -> pl.Expr:
        return pl.col("line").is_between(self.own.start, self.own.stop, closed="left")


def decoded_lines(data: bytes) -> pl.Series:
    if len(data) <= _SPLIT_IN_PYTHON_BYTES:
        lines = data.decode("utf-8", "replace").removesuffix("\n").split("\n") if data else []
        return pl.Series("text", [line.removesuffix("\r") for line in lines] if b"\r" in data else lines, pl.String)
    # The leading newline keeps polars from taking text that starts like zlib (`x^`) for compressed data.
    text = b"\n" + (data if is_utf8(data) else data.decode("utf-8", "replace").encode())
    return pl.read_lines(text, name="text").to_series().slice(1)


def plain(text: pl.Expr) -> pl.Expr:
    """Without what a terminal or a web page adds."""
    return text.str.replace_all(patterns.ESCAPES, "").str.replace_all(patterns.HARD_SPACE, " ")


def has_escapes(data: bytes) -> bool:
    """Perhaps: colours, NULs, byte order marks or no-break spaces."""
    return any(mark in data for mark in (b"\x1b", b"\x00", b"\xef", b"\xa0"))
