"""Cut a timeline's bytes at the two numbers that differ from event to event. What lies between them repeats.

`..."name": "3", "ts": 905, "pid": 1, "dur": 0},{"ph": "E", "ts": 910, "pid": 1}` has the gap
`, "dur": 0},{"ph": "E", `. A file has few distinct gaps, and only those need parsing.
"""

import re

import numpy as np
import polars as pl
from msgspec import Struct
from numpy.typing import NDArray

Numbers = NDArray[np.int64]
Flags = NDArray[np.bool_]
NO_TENSOR = -1

_KEYS = re.compile(rb'("ts": ?)[0-9]+(,\s{0,20}"pid": ?)[0-9]')
_BLOCK_BYTES = 2 << 20  # so that temporary arrays stay in the cache
_WIDTHS = (40, 128)  # gaps are compared in windows of these sizes; a longer one is taken for unique
_SLACK = 256  # no window reaches further beyond its `"ts"`
_FACTORS = pl.int_range(1, _WIDTHS[-1] // 8 + 1, eager=True).hash().to_numpy() | np.uint64(1)
_MASKS = {width: (np.tri(width + 1, width, -1, np.uint8) * 255).view(np.uint64) for width in _WIDTHS}
_SAMPLED = 61  # a prime, so that it does not keep step with the ranks
_POWERS = 10 ** np.arange(9)


class Cut(Struct, frozen=True):
    ts: Numbers
    tensor: Numbers
    gaps: list[bytes]  # the distinct ones. The first two are what comes before the first event and after the last
    gap_before: Numbers  # of each event, and one more for the end


def cut(data: bytes, end: int) -> Cut | None:
    """None if no event has its `pid` right after its `ts`, or a `ts` is no plain number."""
    if not (keys := _KEYS.search(data, 0, min(end, _BLOCK_BYTES))):
        return None
    blocks = [_cut_block(data, at, min(end, at + _BLOCK_BYTES), *keys.groups()) for at in range(0, end, _BLOCK_BYTES)]
    starts, stops, ts, tensor, hashes = (np.concatenate(each) for each in zip(*blocks, strict=True))
    if ts.min() < 0:
        return None
    firsts, numbers = _distinct(hashes[:-1])
    gaps = [data[a:z] for a, z in zip(stops[firsts].tolist(), starts[firsts + 1].tolist(), strict=True)]
    return Cut(ts, tensor, [data[: starts[0]], data[stops[-1] : end], *gaps], np.concatenate([[0], numbers + 2, [1]]))


def _cut_block(data: bytes, start: int, stop: int, ts_key: bytes, pid_key: bytes) -> tuple[Numbers, ...]:
    """For each `ts` that begins there: where it begins, where the numbers end, both numbers, the next gap's hash."""
    end = stop + _SLACK
    text = memoryview(data)[start:end] if end <= len(data) else memoryview(data[start:].ljust(end - start))
    starts = np.flatnonzero(np.frombuffer(text, np.uint8)[2 : -_SLACK + 2] == ord("s"))
    has_key, ts, after_ts = _number_after(ts_key, text, starts, words=2)
    if not has_key.all():
        starts, ts, after_ts = starts[has_key], ts[has_key], after_ts[has_key]
    has_key, tensor, stops = _number_after(pid_key, text, after_ts, words=1)
    if len(lacking := np.flatnonzero(~has_key | (tensor < 0))):
        tensor[lacking], stops[lacking] = NO_TENSOR, after_ts[lacking]
    lengths = np.append(starts[1:], end + _SLACK)[: len(stops)] - stops
    hashes = _hashes(text, stops, lengths, _WIDTHS)
    return starts + start, stops + start, ts, tensor, np.where(lengths > _WIDTHS[-1], stops + start, hashes)


def _words(text: memoryview, offsets: Numbers, width: int) -> NDArray[np.uint64]:
    """A row of that many bytes from each offset, eight to a word."""
    windows = np.ndarray((len(text) - width + 1,), f"V{width}", text, strides=(1,))
    return windows[offsets].view("<u8").reshape(len(offsets), width // 8)


def _number_after(key: bytes, text: memoryview, offsets: Numbers, words: int) -> tuple[Flags, Numbers, Numbers]:
    """For each offset: whether the key is there, the number behind it or -1, and where that ends."""
    rows = _words(text, offsets, (-(-len(key) // 8) + words) * 8)
    has_key = np.ones(len(offsets), bool)
    for at in range(0, len(key), 8):
        part = key[at : at + 8]
        has_key &= rows[:, at // 8] & np.uint64(256 ** len(part) - 1) == int.from_bytes(part, "little")
    first, *rest = rows.view(np.uint8)[:, len(key) : len(key) + 8 * words].view("<u8").T
    values, lengths = _leading_digits(first)
    for before, word in enumerate(rest, 1):
        more, count = _leading_digits(word * (lengths == 8 * before))
        values = values * _POWERS.take(count) + more
        lengths += count
    values[lengths == 0] = -1
    return has_key, values, offsets + (lengths + np.uint8(len(key)))


def _hashes(text: memoryview, offsets: Numbers, lengths: Numbers, widths: tuple[int, ...]) -> Numbers:
    """Most fit into the first width."""
    words = _words(text, offsets, widths[0])
    words &= _MASKS[widths[0]].take(lengths, axis=0, mode="clip")
    words ^= words >> np.uint64(32)  # or a product would keep little of the high bytes
    hashes: Numbers = (words @ _FACTORS[: words.shape[1]]).view(np.int64) + lengths
    if widths[1:] and len(longer := np.flatnonzero(lengths > widths[0])):
        hashes[longer] = _hashes(text, offsets.take(longer), lengths.take(longer), widths[1:])
    return hashes


def _leading_digits(words: NDArray[np.uint64]) -> tuple[Numbers, NDArray[np.uint8]]:
    """The value and count of the digits that each word begins with, worked out on all eight bytes together."""
    digits = words ^ np.uint64(0x3030303030303030)
    others = (digits.view(np.uint8) > 9).view(np.uint64)
    bits = np.bitwise_count((others - np.uint64(1)) & ~others)
    digits <<= 64 - bits
    for factor, shift, mask in ((10, 8, 0x00FF00FF00FF00FF), (100, 16, 0x0000FFFF0000FFFF), (10_000, 32, 0xFFFFFFFF)):
        digits *= np.uint64((factor << shift) + 1)
        digits >>= np.uint64(shift)
        digits &= np.uint64(mask)
    return digits.view(np.int64), bits >> np.uint8(3)


def _distinct(hashes: Numbers) -> tuple[Numbers, Numbers]:
    """A few rows that have all the hashes among them, and which of those each row is like."""
    # Nearly all are among a sample, and are found there by their top bits.
    sample = np.unique(hashes[::_SAMPLED])
    by_top_bits = np.zeros(1 << 16, np.int64)
    by_top_bits[sample.view(np.uint16)[3::4]] = np.arange(len(sample))
    numbers = by_top_bits.take(hashes.view(np.uint16)[3::4])
    missed = np.flatnonzero(sample.take(numbers) != hashes)
    others, among_others = np.unique(hashes[missed], return_inverse=True)
    numbers[missed] = len(sample) + among_others
    rows = np.zeros(len(sample) + len(others), np.int64)
    rows[numbers] = np.arange(len(numbers))
    return rows, numbers
