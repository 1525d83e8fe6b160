"""A piece's lines as offsets. A long line, such as a bar that is redrawn for days, is cut into parts."""

import numpy as np
import polars as pl
from msgspec import Struct
from numpy.typing import NDArray

from stallscope.parsers.lines.excerpts import decoded_lines
from stallscope.parsers.lines.prefilter.search import Numbers

Chosen = NDArray[np.bool_]

LONGEST_PART_BYTES = 4096
_CACHED_BYTES = 512 << 10


class Parts(Struct, frozen=True):
    data: bytes
    bounds: Numbers  # one more than there are parts
    lines: Numbers  # of each part, from 0
    is_plain: bool  # ASCII with no NUL

    @classmethod
    def of(cls, data: bytes) -> "Parts":
        view, starts, is_plain = np.frombuffer(data, np.int8)[:-1], [], b"\0" < data[-1:] < b"\x80"
        for at in range(0, len(view), _CACHED_BYTES):
            block = view[at : at + _CACHED_BYTES]
            starts.append(np.flatnonzero(block == ord("\n")) + (at + 1))
            is_plain = is_plain and block.min() > 0  # while it is in the cache
        bounds = np.concatenate([[0], *starts, [len(data)]])
        lines = np.arange(len(bounds) - 1)
        long = np.flatnonzero(np.diff(bounds) > 2 * LONGEST_PART_BYTES)
        if not len(long):
            return cls(data, bounds, lines, is_plain)
        cuts = [
            _cut_near(data, at)
            for start, stop in zip(bounds[long].tolist(), bounds[long + 1].tolist(), strict=True)
            for at in range(start + LONGEST_PART_BYTES, stop - LONGEST_PART_BYTES, LONGEST_PART_BYTES)
        ]
        places = np.searchsorted(bounds, cuts)
        return cls(data, np.insert(bounds, places, cuts), np.insert(lines, places, places - 1), is_plain)

    def __len__(self) -> int:
        return len(self.lines)

    def at(self, offsets: Numbers) -> Numbers:
        return np.searchsorted(self.bounds, offsets, side="right") - 1

    def covering(self, start: int, stop: int) -> slice:
        first = self.bounds.searchsorted(max(start, 0), side="right")
        return slice(int(first) - 1, int(self.bounds[:-1].searchsorted(stop)))

    def texts(self, parts: Numbers) -> pl.Series:
        starts, stops = self.bounds[parts], self.bounds[parts + 1]
        stops -= np.frombuffer(self.data, np.uint8).take(stops - 1) == ord("\n")
        texts = map(self.data.__getitem__, map(slice, starts.tolist(), stops.tolist()))
        return decoded_lines(b"\n".join([*texts, b""]))

    def joined(self, chosen: Chosen) -> tuple[bytes, Numbers]:
        """The chosen lines, and their numbers. A long line keeps its two ends, with a CR for what is left out."""
        lines = self.lines[chosen]
        lines = lines[np.diff(lines, prepend=-1) > 0]
        chosen = chosen.copy()
        chosen[np.searchsorted(self.lines, lines)] = chosen[np.searchsorted(self.lines, lines, side="right") - 1] = True
        edges = self.bounds[np.flatnonzero(np.diff(chosen, prepend=False, append=False))].reshape(-1, 2).tolist()
        runs = [self.data[start:stop] for start, stop in edges]
        return b"".join([run if run.endswith(b"\n") else run + b"\r" for run in runs[:-1]] + runs[-1:]), lines


def _cut_near(data: bytes, at: int) -> int:
    """Where the line is redrawn, or else between two words."""
    for separator in (b"\r", b" "):
        if (found := data.find(separator, at, at + LONGEST_PART_BYTES // 2)) >= 0:
            return found
    return at
