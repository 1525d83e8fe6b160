"""The work on one piece. It may run on another host, so it takes and gives only what can be pickled."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

import polars as pl
from msgspec import Struct
from msgspec.structs import replace

from stallscope.parsers import schema
from stallscope.parsers.formats import retelling
from stallscope.parsers.formats.timeline import PairedPiece
from stallscope.parsers.intake.pieces import Piece, in_memory
from stallscope.parsers.lines import batches, damage
from stallscope.parsers.lines.batches import SmallLog
from stallscope.parsers.lines.excerpts import Excerpt
from stallscope.parsers.lines.style import Style, detect_styles
from stallscope.parsers.reading import log, parts, rank_limit
from stallscope.parsers.reading.log import PrefilteredPiece, Wanted
from stallscope.parsers.reading.parts import Part
from stallscope.parsers.schema import Tables

if TYPE_CHECKING:
    from stallscope.parsers.lines.prefilter.parts import Parts


class Parsed(Struct):
    tables: Tables = {}
    parts: Sequence[Part] = ()
    prefiltered: PrefilteredPiece | None = None
    paired: PairedPiece | None = None


class Parser(Struct, frozen=True):
    prefilter: log.Prefilter
    of_every_line: Wanted  # otherwise `collectives` has only the lines that the prefilter lets through
    shared_folder: Path | None

    @property
    def of_excerpts(self) -> Wanted:
        return Wanted.FINDINGS | (Wanted.COLLECTIVES & ~self.of_every_line)

    def excerpt(self, excerpt: Excerpt, style: Style, problems: list[pl.DataFrame]) -> Parsed:
        tables, found = log.parse(excerpt, style, self.prefilter, self.of_excerpts)
        tables["problems"] = pl.concat([schema.empty("problems"), *problems])
        return self._handed_over(Parsed(tables, prefiltered=found))

    def every_line(self, piece: Piece | Callable[[], Piece], style: Style) -> Parsed:
        tables, _ = log.parse(Excerpt.whole(in_memory(piece)), style, self.prefilter, self.of_every_line)
        return self._handed_over(Parsed(tables))

    def unparsed(self, piece: Piece | Callable[[], Piece], style: Style, found: "Parts | None") -> Parsed:
        """The piece's lines, with no ranks. They are compressed here, side by side with other pieces."""
        from stallscope.parsers.reading import raw_lines  # it loads numpy and pyarrow

        piece = in_memory(piece)
        part = replace(raw_lines.as_part(piece, found), unparsed={piece.file: style})
        return Parsed(parts=[parts.on_disk(part, self.shared_folder) if self.shared_folder else part])

    def task(self, parse: Callable[[], Tables]) -> Parsed:
        return self._handed_over(Parsed(parse()))

    def small_logs(self, logs: Sequence[SmallLog]) -> Parsed:
        parsed: list[tuple[Tables, PrefilteredPiece | None]] = []
        if whole := [each for each in logs if not each.is_prefiltered]:
            parsed += (self._whole(piece, style) for piece, style in batches.pieces(whole))
        if prefiltered := [each for each in logs if each.is_prefiltered]:
            parsed += self._prefiltered(prefiltered)
        tables, together = log.in_file_order(parsed)
        tables = retelling.citing_originals(tables, retelling.places_of(logs))
        if Wanted.LINES in self.of_every_line:
            tables["lines"] = retelling.with_original_lines(tables["lines"], logs)
        cut = [row for each in logs for row in damage.unfinished(each.file, 1, each.data)]
        schema.add(tables, {"problems": schema.from_rows("problems", cut)})
        return self._handed_over(Parsed(tables, prefiltered=together))

    def timeline(self, piece: Piece | Callable[[], Piece], lines_before: Callable[[], int] | None = None) -> Parsed:
        """Only stray text has line numbers, so a file on disk is spared their counting unless it has some."""
        from stallscope.parsers.formats.timeline import events, spans  # they load numpy

        piece = in_memory(piece)
        parsed = events.parse_events(piece.data)
        tables, paired = spans.pair_piece(piece.file, parsed, Wanted.LINES in self.of_every_line)
        if parsed.has_stray_text and lines_before:
            piece = replace(piece, first_line=1 + lines_before())
        of_text, found = self._whole(piece, Style()) if parsed.has_stray_text else ({}, None)
        return self._handed_over(Parsed(schema.add(tables, of_text), prefiltered=found, paired=paired))

    def _prefiltered(self, logs: Sequence[SmallLog]) -> Iterator[tuple[Tables, PrefilteredPiece | None]]:
        from stallscope.parsers.reading import prefiltering  # it loads numpy and Hyperscan

        styles = detect_styles([(each.name, each.head) for each in logs])
        excerpts, problems = zip(*map(partial(prefiltering.of_small_log, self.prefilter), logs, styles), strict=True)
        yield {"problems": pl.concat([schema.empty("problems"), *chain.from_iterable(problems)])}, None
        for excerpt, style in batches.excerpts(excerpts, styles):
            yield log.parse(excerpt, style, self.prefilter, self.of_excerpts)
        for piece, style in batches.pieces(logs) if self.of_every_line else ():
            yield log.parse(Excerpt.whole(piece), style, self.prefilter, self.of_every_line)

    def _whole(self, piece: Piece, style: Style) -> tuple[Tables, PrefilteredPiece | None]:
        wanted = Wanted.FINDINGS | Wanted.COLLECTIVES | self.of_every_line
        tables, found = log.parse(Excerpt.whole(piece), style, self.prefilter, wanted)
        return tables | {"problems": pl.concat([schema.empty("problems"), *damage.problems(piece)])}, found

    def _handed_over(self, parsed: Parsed) -> Parsed:
        rank_limit.applied(parsed.tables)
        if self.shared_folder:
            parsed.parts = parts.set_aside(parsed.tables, self.shared_folder)
        return parsed
