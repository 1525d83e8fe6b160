"""Shorten a log line for a report, and keep the part that matters."""

import re
from itertools import groupby

_FOLDERS = re.compile(r"(?<![\w/])(?:/[\w.+-]+){3,}/")
# A progress bar that the message was written over, and a C++ logger's prefix.
_PREFIXES = re.compile(r"^(?:.*?%\|.*\| *[0-9]+/[0-9]+ \[[^\]]*\](?=.{20})|\[?[IWEF][0-9]{3,4} [0-9:.]+ [^\]]*\] )")
_MATTERS = re.compile(r"(?i:\b(?:\w+_)?rank[ :=]+[0-9]|\bsignal\b|\bexit ?code\b)|\bSIG[A-Z]{3,}|\bXid\b|\bDUE TO\b")
_WORD = re.compile(r"\S{1,80}\s*|\s+")
_CUT = "… "


def without_prefixes(line: str) -> str:
    """The line with no progress bar or logger's prefix, and with no folders in its paths."""
    return _PREFIXES.sub("…", _FOLDERS.sub("…/", line))


def without_last_fragment(short: str) -> str:
    """A shortened line up to its last whole sentence, if the rest was cut and does not matter."""
    whole, _, fragment = short.rpartition(". ")
    return (
        whole if 2 * len(whole) > len(fragment) and fragment.endswith("…") and not _MATTERS.search(fragment) else short
    )


def shortened_quote(line: str, length: int) -> str:
    """The start of the line, and of each part that names a rank, a signal or an exit code. `…` marks a cut."""
    if len(line := line.strip()) <= length:
        return line
    words = list(_WORD.finditer(line, 0, 20 * length))
    starts = {0, *(found.start() for found in _MATTERS.finditer(line, 0, 20 * length))}
    distances, start = [], 0
    for word in words:
        start = word.start() if not starts.isdisjoint(range(word.start(), word.end())) else start
        distances.append(word.end() - start)
    kept: set[int] = set()
    room = length - len(_CUT)
    for number in sorted(range(len(words)), key=lambda number: (number > 0, distances[number])):
        if (room := room - len(words[number][0]) - (0 if number == 0 or number - 1 in kept else len(_CUT))) < 0:
            break
        kept.add(number)
    parts = groupby(enumerate(words), lambda each: each[0] in kept)
    text = "".join("".join(word[0] for _, word in own) if is_kept else _CUT for is_kept, own in parts)
    text += _CUT if len(words) - 1 in kept and words[-1].end() < len(line) else ""
    return text.strip() if kept else line[: length - 1] + "…"
