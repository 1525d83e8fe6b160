"""Look for thousands of literals at once, and for progress lines, at about the speed of memory."""

import threading
from collections.abc import Iterable
from contextlib import suppress
from enum import IntEnum

import hyperscan
import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from stallscope.parsers.lines.patterns import PROGRESS

Numbers = NDArray[np.int64]

_TROUBLE = (
    *("error", "exception", "interrupt", "fatal", "panic", "critical", "abort", "fail", "denied", "refused", "corrupt"),
    *("invalid", "cannot", "can't", "could not", "couldn't", "unable to", "giving up", "gave up", "not found"),
    *("timed out", "died", "killed"),
)
_FRAME = "  File "
_NEAR_BYTES = 4096


class Sign(IntEnum):
    """What a line was found by. Of several, the last counts."""

    TROUBLE = 0
    MESSAGE = 1
    FRAME = 2
    BLOCK = 3  # the lines that follow belong to it


class Hits(Struct, frozen=True):
    offsets: Numbers
    signs: Numbers


class Search:
    def __init__(self, messages: Iterable[str], blocks: Iterable[str]) -> None:
        signs = {Sign.TROUBLE: _TROUBLE, Sign.MESSAGE: messages, Sign.FRAME: [_FRAME], Sign.BLOCK: blocks}
        wanted = {form: sign for sign, literals in signs.items() for each in literals for form in _spellings(each)}
        self._literals, self._progress = hyperscan.Database(), hyperscan.Database()
        self._signs = np.array(list(wanted.values()), np.int64)
        self._literals.compile(
            expressions=list(wanted),
            ids=list(range(len(wanted))),  # with shared ids it takes fifty times as long to compile
            flags=[hyperscan.HS_FLAG_CASELESS * (sign is Sign.TROUBLE) for sign in wanted.values()],
            literal=True,
        )
        self._progress.compile(expressions=[PROGRESS.encode()])
        # Two threads that both call back into Python are slower than one after the other.
        self._literals_in_use, self._progress_in_use = threading.Lock(), threading.Lock()

    def hits(self, data: bytes) -> Hits:
        found: list[int] = []
        add, count = found.append, len(self._signs)
        with self._literals_in_use:
            self._literals.scan(data, lambda literal, start, end, flags, context: add(end * count + literal))
        ends, literals = np.divmod(np.array(found, np.int64), count)
        return Hits(ends - 1, self._signs[literals])

    def first_progress(self, data: bytes, within: range) -> int | None:
        found: list[int] = []

        def stop(sign: int, start: int, end: int, flags: int, context: object) -> bool:
            found.append(within.start + end - 1)
            return True

        with self._progress_in_use, suppress(hyperscan.ScanTerminated):
            # A scan that stops early still costs by its length.
            for part in (within[:_NEAR_BYTES], within):
                self._progress.scan(memoryview(data)[part.start : part.stop], stop)  # type: ignore[type-var]
        return found[0] if found else None


def _spellings(literal: str) -> set[bytes]:
    """As it is, and inside a JSON record, where Docker also escapes what is special in HTML."""
    quoted = literal.replace("\\", "\\\\").replace('"', '\\"').replace("\t", "\\t")
    in_docker = quoted.replace("<", r"\u003c").replace(">", r"\u003e").replace("&", r"\u0026")
    return {form.encode() for form in (literal, quoted, in_docker)}
