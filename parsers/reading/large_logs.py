"""The tasks for a log that is too large to make records of all its lines. Importing this loads the prefilter."""

from collections.abc import Callable, Iterator
from functools import partial

import polars as pl
from msgspec import Struct
from msgspec.structs import replace

from stallscope.parsers.formats import nccl
from stallscope.parsers.intake import pieces
from stallscope.parsers.intake.pieces import OnDisk, Piece, Streamed
from stallscope.parsers.lines import damage
from stallscope.parsers.lines.excerpts import Excerpt
from stallscope.parsers.lines.style import Style
from stallscope.parsers.reading import prefiltering
from stallscope.parsers.reading.log import Wanted
from stallscope.parsers.reading.prefiltering import Prefiltered
from stallscope.parsers.reading.tasks import Parsed, Parser

_MOST_LINES_IN_A_BATCH, _MOST_BYTES_IN_A_BATCH = 40_000, 8 << 20
_MOST_LINES_AT_ONCE = 60_000  # where the prefilter lets whole pieces through
_BYTES_OF_EVERY_LINE = 4 << 20


class _Batch(Struct):
    """Excerpts are parsed together, since each query has a fixed cost."""

    excerpts: list[Excerpt] = []
    problems: list[pl.DataFrame] = []

    def add(self, prefiltered: Prefiltered) -> None:
        self.excerpts.append(prefiltered.excerpt)
        self.problems += [*prefiltered.problems, *damage.of_its_end(prefiltered.piece)]

    @property
    def is_full(self) -> bool:
        lines = [excerpt.lines for excerpt in self.excerpts]
        size = sum(each.estimated_size() for each in lines)
        return sum(map(len, lines)) > _MOST_LINES_IN_A_BATCH or size > _MOST_BYTES_IN_A_BATCH


class LargeLogs:
    def __init__(self, parser: Parser, piece_bytes: int) -> None:
        self._keeps_lines, self._piece_bytes = Wanted.LINES in parser.of_every_line, piece_bytes
        self._parser = replace(parser, of_every_line=Wanted(0)) if self._keeps_lines else parser
        self._search = prefiltering.search_for(parser.prefilter)

    def work(
        self, file: int, read: OnDisk | Streamed, style: Style, window: int, on_reached: Callable[[int], None]
    ) -> Iterator[Callable[[], Parsed]]:
        batch = _Batch()

        def finished() -> Iterator[Callable[[], Parsed]]:
            nonlocal batch
            full, batch = batch, _Batch()
            for nth, part in enumerate(Excerpt.joined(full.excerpts).in_parts(_MOST_LINES_AT_ONCE)):
                yield partial(self._parser.excerpt, part, style, [] if nth else full.problems)

        loads = pieces.of(read, file, self._piece_bytes)
        for each in prefiltering.prefiltered(loads, self._search, window):
            on_reached(each.offset + len(each.piece.own))
            if self._keeps_lines:
                load = self._by_path(each, read)
                yield partial(self._parser.unparsed, load or each.piece, style, None if load else each.parts)
            elif self._parser.of_every_line and nccl.COLLECTIVE.encode() in each.piece.with_margins:
                yield from (partial(self._parser.every_line, piece, style) for piece in self._to_send(each, read))
            batch.add(each)
            if each.piece.ends_in_mid_line or batch.is_full:
                yield from finished()
        if batch.excerpts:
            yield from finished()

    def _to_send(self, prefiltered: Prefiltered, read: OnDisk | Streamed) -> list[Piece | Callable[[], Piece]]:
        """In small parts if they are parsed here, since records take ten times their bytes."""
        load = self._by_path(prefiltered, read)
        return [load] if load else list(prefiltered.piece.in_parts(_BYTES_OF_EVERY_LINE))

    def _by_path(self, prefiltered: Prefiltered, read: OnDisk | Streamed) -> Callable[[], Piece] | None:
        """A cluster's workers read a plain file by themselves."""
        piece = prefiltered.piece
        if not (self._parser.shared_folder and isinstance(read, OnDisk)):
            return None
        extent = range(prefiltered.offset, prefiltered.offset + len(piece.own))
        return partial(pieces.load, read, extent, piece.file, piece.first_line, has_margins=True)
