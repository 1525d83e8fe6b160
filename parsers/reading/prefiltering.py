"""Pass a log through the prefilter, piece by piece."""

from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache, partial
from itertools import chain, pairwise

import polars as pl
from msgspec import Struct

from stallscope.parsers.formats import stacks
from stallscope.parsers.intake import pieces
from stallscope.parsers.intake.pieces import Piece, in_memory
from stallscope.parsers.lines import damage
from stallscope.parsers.lines.batches import SmallLog
from stallscope.parsers.lines.excerpts import Excerpt
from stallscope.parsers.lines.prefilter import choice
from stallscope.parsers.lines.prefilter.parts import Parts
from stallscope.parsers.lines.prefilter.search import Search
from stallscope.parsers.lines.style import Style
from stallscope.parsers.reading import log
from stallscope.parsers.reading.workers import threads

_THREADS = 2  # one searches while the other reads and counts
_Scanned = tuple[choice.Scan, list[pl.DataFrame]]  # with the problems


class Prefiltered(Struct, frozen=True):
    piece: Piece
    parts: Parts
    offset: int
    excerpt: Excerpt
    problems: list[pl.DataFrame]


def search_for(prefilter: log.Prefilter) -> Search:
    """It depends on the literals alone, so a second reading for more rows does not compile it again."""
    return _search_for(prefilter.literals)


@lru_cache(maxsize=1)
def _search_for(literals: tuple[str, ...]) -> Search:
    return Search((*literals, *stacks.LITERALS), log.BLOCK_OPENERS)


def of_small_log(prefilter: log.Prefilter, small: SmallLog, style: Style) -> tuple[Excerpt, list[pl.DataFrame]]:
    """With the problems."""
    data = small.data or b"\n"  # it was emptied since it was opened
    scans = _scans(Piece(small.file, 0, data, range(len(data))), search_for(prefilter))
    has_blocks = any(scan.has_blocks for scan, _ in scans)
    found = list(_in_turn(scans, log.window_for(small.head, style, small.window) if has_blocks else small.window))
    return Excerpt.joined([each.excerpt for each in found]), [rows for each in found for rows in each.problems]


def prefiltered(parts: Iterable[Piece | Callable[[], Piece]], search: Search, window: int) -> Iterator[Prefiltered]:
    """The pieces come with a `first_line` of 0, since lines are counted only here."""
    with threads(_THREADS) as workers:
        scans: Iterator[list[_Scanned]] = workers.in_order(
            partial(_scans, part, search, nth) for nth, part in enumerate(parts)
        )
        yield from _in_turn(chain.from_iterable(scans), window)


def _in_turn(scans: Iterable[_Scanned], window: int) -> Iterator[Prefiltered]:
    offset, line, series = 0, 1, dict[bytes, list[int]]()
    for this, following in pairwise(chain(scans, [None])):
        assert this is not None
        scan, problems = this[0].from_line(line), [rows.with_columns(pl.col("line") + line) for rows in this[1]]
        excerpt = choice.excerpt(scan, following and following[0], offset, series, window)
        yield Prefiltered(scan.piece, scan.parts, offset, excerpt, problems)
        offset, line, series = offset + len(scan.piece.own), line + scan.line_breaks, scan.series


def _scans(piece: Piece | Callable[[], Piece], search: Search, nth: int = 0) -> list[_Scanned]:
    piece = in_memory(piece)
    parts = Parts.of(piece.with_margins)
    if len(parts) > pieces.MOST_LINES:
        del parts
        return [each for half in piece.halves() for each in _scans(half, search, nth)]
    return [(choice.scan(piece, parts, search, nth), [] if parts.is_plain else damage.problems(piece))]
