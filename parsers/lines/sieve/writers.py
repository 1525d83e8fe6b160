"""Tell whose line each line is, without parsing it. A wrong guess only makes the sieve let more through."""

import re
from collections import Counter
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stallscope.parsers.lines.sieve.parts import Parts

Keys = NDArray[np.uint64]

_LABEL = re.compile(rb" *[0-9]+(?=:(?: |$))|\[[0-9]+(?=\] )")
_TAG = re.compile(rb"\[(?:(?:[\w@.-]+,(?:mpirank:)?|(?i:rank)[ :=]?|default)([0-9]+)[\],]|([0-9]+)\][:<\\])")
_TAG_REACH = 120
_SAMPLED_LINES = 128
_MOST_FORMS = 6
_WORD = 8


class _Form(NamedTuple):
    column: int
    opener: int | None  # the byte before the number; srun's labels have none
    closer: int


_OF_PYTORCH = _Form(len("[ran"), ord("k"), ord("]"))  # too rare for a sample, since only errors have it


def keys(parts: Parts) -> Keys:
    """The bytes of each line's tags, as one number. It is 0 without any."""
    found = np.zeros(len(parts), np.uint64)
    if len(parts.data) < _WORD:
        return found
    words: Keys = np.ndarray((len(parts.data) - _WORD + 1,), "<u8", parts.data, strides=(1,))
    starts, lengths = parts.bounds[:-1], np.diff(parts.bounds)
    for form in _forms(parts):
        tags = words[np.minimum(starts + form.column, len(words) - 1)]
        fits = lengths > form.column
        if form.opener is not None:
            fits &= tags.view(np.uint8)[::_WORD] == form.opener
        if fits.any():
            closers = (tags.view(np.uint8) == form.closer).view("<u8")
            before_first_closer = (closers - np.uint64(1)) & ~closers
            found += (tags & before_first_closer) * (fits & (closers != 0)) * np.uint64(2 * form.closer + 1)
    return found


def _forms(parts: Parts) -> set[_Form]:
    seen: Counter[tuple[int, int | None, int]] = Counter()
    for start in parts.bounds[: -1 : (len(parts) // _SAMPLED_LINES) | 1].tolist():
        line = parts.data[start : start + _TAG_REACH].partition(b"\n")[0]
        if label := _LABEL.match(line):
            seen[0, line[0] if line.startswith(b"[") else None, line[label.end()]] += 1
        for tag in _TAG.finditer(line):
            first, stop = tag.span(tag.lastindex or 0)
            seen[first - 1, line[first - 1], line[stop]] += 1
    return {_OF_PYTORCH, *(_Form(*form) for form, _ in seen.most_common(_MOST_FORMS))}
