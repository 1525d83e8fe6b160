"""Which lines of a large log are read: what the search hits, the log's ends, and where anything stops or starts."""

from collections import defaultdict
from collections.abc import Container

import numpy as np
import polars as pl
from msgspec import Struct
from msgspec.structs import replace

from stallscope.parsers.intake.pieces import Piece
from stallscope.parsers.lines.excerpts import Excerpt, decoded_lines, has_escapes
from stallscope.parsers.lines.prefilter import surroundings, writers
from stallscope.parsers.lines.prefilter.parts import Chosen, Parts
from stallscope.parsers.lines.prefilter.search import Numbers, Search, Sign
from stallscope.parsers.lines.prefilter.surroundings import Surroundings
from stallscope.parsers.lines.prefilter.writers import Keys

_BYTES_PER_SAMPLE, _FEWEST_SAMPLES = 128 << 10, 8  # of progress lines; later pieces have ever fewer
_FEWEST_IN_A_SAMPLE, _MOST_IN_A_SAMPLE = 16, 200  # lines
_LETTERS_OF_A_SERIES = 12
_NO_LETTERS = bytes(byte for byte in range(256) if not bytes([byte]).isalpha())
_FEWEST_LAST_LINES, _MOST_LAST_LINES = 8, 256  # of each writer


class Scan(Struct, frozen=True):
    """What can be found in a piece without its neighbours."""

    piece: Piece
    parts: Parts
    own: slice  # the parts that are not in a margin
    writers: Keys
    lines_by_writer: tuple[Keys, Numbers]
    found: Surroundings
    has_blocks: bool  # some line opens one
    samples: list[int]  # offsets of progress lines
    series: dict[bytes, list[int]]  # those of them that follow the same letters
    stretch: int  # bytes from one sample to the next

    @property
    def line_breaks(self) -> int:
        ends_a_line = self.piece.with_margins.endswith(b"\n", 0, self.piece.own.stop)
        return int(self.parts.lines[self.own.stop - 1] - self.parts.lines[self.own.start]) + ends_a_line

    def from_line(self, first_line: int) -> "Scan":
        return replace(self, piece=replace(self.piece, first_line=first_line))


def scan(piece: Piece, parts: Parts, search: Search, nth: int) -> Scan:
    """`nth` counts the log's pieces from 0."""
    data, own = piece.with_margins, parts.covering(piece.own.start, piece.own.stop)
    keys = writers.keys(parts)
    counted = np.unique(keys[own], return_counts=True)
    count = len(piece.own) // _BYTES_PER_SAMPLE // (2 if piece.is_last else nth + 1)
    starts = piece.own[:: -(-len(piece.own) // max(_FEWEST_SAMPLES, count))]
    stretches = (range(start, min(start + starts.step, piece.own.stop)) for start in starts)
    samples = [at for stretch in stretches if (at := search.first_progress(data, stretch)) is not None]
    series = defaultdict(list)
    for at in samples:
        lead = data[max(at - 80, 0) : at].rpartition(b"\n")[2].rpartition(b"\r")[2]
        series[lead.translate(None, _NO_LETTERS)[-_LETTERS_OF_A_SERIES:]].append(at)
    hits = search.hits(data)
    return Scan(
        piece,
        parts,
        own,
        keys,
        counted,
        surroundings.of(hits, parts, keys, own),
        Sign.BLOCK in hits.signs,
        samples,
        {letters: own for letters, own in series.items() if len(own) > 2},
        starts.step,
    )


def _lines_in_a_sample(writers: int) -> int:
    """Two steps of every rank, so that ranks can be compared, unless they are too many for that."""
    return max(_FEWEST_IN_A_SAMPLE, 3 * writers if 3 * writers <= _MOST_IN_A_SAMPLE else 0)


def excerpt(this: Scan, following: Scan | None, offset: int, series_before: Container[bytes], window: int) -> Excerpt:
    """`offset` is the piece's in its file, and `window` the bytes that are read at each end of the log."""
    parts, own = this.parts, this.piece.own
    chosen = this.found.chosen | _last_lines(this, following)
    length = _lines_in_a_sample(len(this.lines_by_writer[0]))
    for sample in this.samples:
        chosen[parts.covering(sample, sample + 256 * length)][:length] = True
    stretches, reach = [(own.start - offset, own.start - offset + window)], this.stretch
    if following is None or following.piece.is_last:
        end = own.stop + (len(following.piece.own) if following else 0)
        stretches.append((end - window, end))
    # A series begins shortly before its first sample, and ends shortly after its last.
    for letters, samples in this.series.items():
        stretches += [(samples[0] - reach, samples[0])] if letters not in series_before else []
        stretches += [] if following and letters in following.series else [(samples[-1], samples[-1] + reach)]
    if this.samples and not (following and following.samples):  # however short the last series is
        stretches.append((this.samples[-1], this.samples[-1] + reach))
    for start, stop in stretches:
        chosen[parts.covering(start, stop)] = True
    return _of_parts(this, chosen)


def _last_lines(this: Scan, following: Scan | None) -> Chosen:
    """Of the writers that say little or nothing in the following piece."""
    names, counts = this.lines_by_writer
    enough = np.clip(counts.sum() // (4 * len(names)), _FEWEST_LAST_LINES, _MOST_LAST_LINES)
    wanted = np.full(len(names), enough)
    if following:
        _, ours, theirs = np.intersect1d(names, following.lines_by_writer[0], assume_unique=True, return_indices=True)
        wanted[ours] -= following.lines_by_writer[1][theirs]
    chosen = np.zeros(len(this.parts), bool)
    if (wanted > 0).any():
        keys = this.writers[this.own]
        theirs = np.flatnonzero(np.isin(keys, names[wanted > 0]))
        counts, wanted = counts[wanted > 0], wanted[wanted > 0]
        is_late = np.arange(len(theirs)) >= np.repeat(np.cumsum(counts) - wanted, counts)
        chosen[this.own.start + theirs[np.argsort(keys[theirs], kind="stable")][is_late]] = True
    return chosen


def _of_parts(this: Scan, chosen: Chosen) -> Excerpt:
    piece, parts = this.piece, this.parts
    data, lines = parts.joined(chosen)
    first = piece.first_line - int(parts.lines[this.own.start])
    repeats = None
    if counted := this.found.repeats(chosen):
        lasts, counts = counted
        repeats = pl.DataFrame([_as_column("repeats", counts), _as_column("line", parts.lines[lasts] + first)])
    return Excerpt(
        piece.file,
        pl.DataFrame([_as_column("line", lines + first), decoded_lines(data)]),
        range(piece.first_line, first + int(parts.lines[this.own.stop - 1]) + 1),
        has_escapes(data),
        repeats,
    )


def _as_column(name: str, numbers: Numbers) -> pl.Series:
    return pl.Series(name, numbers.astype(np.uint32))
