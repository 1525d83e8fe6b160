"""Search, hash and read many ranges of one buffer at once."""

from dataclasses import dataclass
from functools import cache

import numpy as np
import polars as pl
from numpy.typing import NDArray

Offsets = NDArray[np.int64]
Keys = NDArray[np.uint64]
Mask = NDArray[np.bool_]

LONGEST_RANGE = 1 << 16
_STEP = 32  # ranges are hashed in groups whose lengths round up to one multiple of this
_BLOCK = 1 << 20  # bytes at a time, so that temporary arrays stay in the cache
_KEPT_BYTES = np.where(np.tri(_STEP + 1, _STEP, -1), 255, 0).astype(np.uint8).view(np.uint64)
_DIGITS = np.array([b"0123456789abcdef".find(byte) % 256 for byte in range(256)], np.uint8)


@dataclass(frozen=True)
class Ranges:
    starts: Offsets
    stops: Offsets

    def __getitem__(self, which: Offsets | Mask) -> "Ranges":
        return Ranges(self.starts[which], self.stops[which])

    def __len__(self) -> int:
        return len(self.starts)

    @property
    def lengths(self) -> Offsets:
        return self.stops - self.starts


class Buffer:
    def __init__(self, data: bytes) -> None:
        self.data, self.bytes = data, np.frombuffer(data, np.uint8)

    def positions(self, byte: int) -> Offsets:
        starts = range(0, len(self.data) + 1, _BLOCK)
        return np.concatenate([np.flatnonzero(self.bytes[at : at + _BLOCK] == byte) + at for at in starts])

    def lines(self) -> Ranges:
        """Without their LF or CRLF."""
        ends = self.positions(ord("\n"))
        if not self.data.endswith(b"\n"):
            ends = np.append(ends, len(self.data))
        starts = np.append(0, ends[:-1] + 1)
        return Ranges(starts, ends - ((self.at(ends - 1) == ord("\r")) & (ends > starts)))

    def at(self, offsets: Offsets) -> NDArray[np.uint8]:
        return self.bytes.take(offsets, mode="clip")

    def first_in_each(self, rows: Ranges, literal: bytes, rare: bytes) -> tuple[Offsets, Offsets]:
        """The rows that hold a literal of up to 8 bytes, and where. It is sought by one `rare` byte of it."""
        found = self.positions(ord(rare)) - literal.index(rare)
        found = found[found >= rows.starts[0]]
        words = self._windows(found, 8).view(np.uint64)[:, 0] & np.uint64(256 ** len(literal) - 1)
        found = found[words == int.from_bytes(literal, "little")]
        row = np.searchsorted(rows.starts, found, side="right") - 1
        is_first = np.diff(row, prepend=-1) > 0
        return row[is_first], found[is_first]

    def numbers(self, starts: Offsets, base: int, most_digits: int) -> tuple[Offsets, Offsets]:
        """The numbers that begin there, and where they end."""
        values, stops, goes_on = np.zeros_like(starts), starts.copy(), np.ones(len(starts), bool)
        for column in self._windows(starts, most_digits).T:
            digits = _DIGITS.take(column)
            goes_on &= digits < base
            if goes_on.all():
                values *= base
                values += digits
            elif goes_on.any():
                values = np.where(goes_on, values * base + digits, values)
            else:
                break
            stops += goes_on
        return values, stops

    def keys(self, ranges: Ranges, as_templates: bool) -> Keys:
        """64-bit hashes, of ranges up to LONGEST_RANGE."""
        lengths = ranges.lengths
        steps, keys = np.maximum(lengths - 1, 0) // _STEP + 1, np.empty(len(ranges), np.uint64)
        for step in np.flatnonzero(np.bincount(steps)).tolist():
            alike, width = np.flatnonzero(steps == step), step * _STEP
            for rows in np.array_split(alike, len(alike) * width // _BLOCK + 1):
                text = self._windows(ranges.starts[rows], width)
                if as_templates:
                    digits = text - ord("0")
                    digits *= (digits < 10).view(np.uint8)
                    text -= digits
                words = text.view(np.uint64)
                words[:, -_STEP // 8 :] &= _KEPT_BYTES.take(lengths[rows] - (width - _STEP), axis=0)
                words ^= words >> np.uint64(32)  # or a product would keep little of the high bytes
                keys[rows] = np.einsum("ij,j->i", words, _factors()[: width // 8])
        keys += lengths.view(np.uint64) * _factors()[-1]
        return keys

    def strings(self, ranges: Ranges, translation: bytes | None = None) -> pl.Series:
        """Raises ComputeError unless they are UTF-8."""
        parts = [
            self.data[start:stop] for start, stop in zip(ranges.starts.tolist(), ranges.stops.tolist(), strict=True)
        ]
        parts = [part.translate(translation) for part in parts] if translation else parts
        return pl.Series("text", parts, pl.Binary).cast(pl.String)

    def _windows(self, starts: Offsets, width: int) -> NDArray[np.uint8]:
        """A row of `width` bytes from each start, with zeros beyond the end."""
        last = max(0, len(self.data) - width)
        rows = _every_window(self.data.ljust(width, b"\0"), width)[np.minimum(starts, last)]
        if len(late := np.flatnonzero(starts > last)):
            rows[late] = _every_window(self.data[last:] + bytes(width + 8), width)[starts[late] - last]
        return rows.view(np.uint8).reshape(len(starts), width)


def _every_window(data: bytes, width: int) -> NDArray[np.void]:
    return np.ndarray((len(data) - width + 1,), f"V{width}", data, strides=(1,))


@cache
def _factors() -> Keys:
    seeds = pl.int_range(LONGEST_RANGE // 8 + 1, eager=True)
    factors: Keys = seeds.hash().to_numpy() | np.uint64(1)
    return factors
