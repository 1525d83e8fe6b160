"""Tell whose line each line is, without parsing it. A wrong guess only makes the prefilter let more through."""

import re
from collections import Counter
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stallscope.parsers.lines.prefilter.parts import Parts
from stallscope.parsers.lines.prefilter.search import Numbers
from stallscope.parsers.lines.repeats import TO_TEMPLATE

Keys = NDArray[np.uint64]

_LABEL = re.compile(rb" *[0-9]+(?=:(?: |$))|\[[0-9]+(?=\] )")
_TAG = re.compile(rb"\[(?:(?:[\w@.-]+,(?:mpirank:)?|(?i:rank)[ :=]?|default)([0-9]+)[\],]|([0-9]+)\][:<\\])")
_TAG_REACH = 120
_SAMPLED_LINES = 128
_MOST_FORMS = 6
_WORD = 8
_CACHED_LINES = 1 << 13  # whose beginnings stay in the cache while every form is tried


class _Form(NamedTuple):
    column: int
    opener: int | None  # the byte before the number; srun's labels have none
    closer: int


_OF_PYTORCH = _Form(len("[ran"), ord("k"), ord("]"))  # too rare for a sample, since only errors have it


def keys(parts: Parts) -> Keys:
    """The bytes of each line's tags, as one number. It is 0 without any."""
    if len(parts.data) < _WORD:
        return np.zeros(len(parts), np.uint64)
    forms = _forms(parts)
    runs = (parts.bounds[first : first + _CACHED_LINES + 1] for first in range(0, len(parts), _CACHED_LINES))
    return np.concatenate([_keys_between(parts.data, bounds, forms) for bounds in runs])


def _keys_between(data: bytes, bounds: Numbers, forms: set[_Form]) -> Keys:
    starts, lengths = bounds[:-1], np.diff(bounds)
    found = np.zeros(len(starts), np.uint64)
    for form in forms:
        places, fits = starts + form.column, lengths > form.column
        if form.opener is not None:
            fits &= np.frombuffer(data, np.uint8).take(places, mode="clip") == form.opener
        if fits.any():
            tags = _words_at(data, places)
            closers = (tags.view(np.uint8) == form.closer).view("<u8")
            before_first_closer = (closers - np.uint64(1)) & ~closers
            found += (tags & before_first_closer) * (fits & (closers != 0)) * np.uint64(2 * form.closer + 1)
    return found


def _words_at(data: bytes, offsets: Numbers) -> Keys:
    """They are fetched as raw bytes, since numpy takes many times as long to fetch an unaligned number."""
    last = len(data) - _WORD
    words: Keys = np.ndarray(last + 1, f"V{_WORD}", data, strides=1)[np.minimum(offsets, last)].view("<u8")
    for row in range(offsets.searchsorted(last + 1), len(offsets)):
        words[row] = int.from_bytes(data[offsets[row] : offsets[row] + _WORD], "little")
    return words


def _forms(parts: Parts) -> set[_Form]:
    starts = parts.bounds[: -1 : (len(parts) // _SAMPLED_LINES) | 1].tolist()
    sample = b"\n".join([parts.data[start : start + _TAG_REACH].partition(b"\n")[0] for start in starts])
    seen: Counter[tuple[int, int | None, int]] = Counter()
    for line, count in Counter(sample.translate(TO_TEMPLATE).split(b"\n")).items():
        if label := _LABEL.match(line):
            seen[0, line[0] if line.startswith(b"[") else None, line[label.end()]] += count
        for tag in _TAG.finditer(line):
            first, stop = tag.span(tag.lastindex or 0)
            seen[first - 1, line[first - 1], line[stop]] += count
    return {_OF_PYTORCH, *(_Form(*form) for form, _ in seen.most_common(_MOST_FORMS))}
