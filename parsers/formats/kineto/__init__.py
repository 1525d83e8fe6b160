"""PyTorch profiler (Kineto) traces: one JSON object a rank, read in pieces because it can take gigabytes."""

import re
from collections.abc import Callable, Iterator
from functools import partial

from stallscope.parsers import schema
from stallscope.parsers.formats.kineto import events, identity
from stallscope.parsers.schema import Tables

_PIECE_BYTES = 6 << 20
_LONGEST_EVENT_BYTES = 64 << 20
_OPENING = re.compile(rb'\s*\{\s*"')
_SIGNS = re.compile(
    rb'"(?:schemaVersion|distributedInfo|deviceProperties)"\s*:|"cat"\s*:\s*"(?:cpu_op|user_annotation)"'
)
_EVENTS_BEGIN = re.compile(rb'"traceEvents"\s*:\s*\[')
# A string's own quotes are escaped, so neither of these matches inside one.
_BETWEEN_EVENTS = re.compile(rb'\}\s*(,)\s*\{\s*"(?:ph|name|cat|args|ts|pid)"\s*:')
_EVENTS_END = re.compile(rb'(?:\}|\A)[\s,]*(\])\s*(?:,\s*"\w+"\s*:|\}\s*\Z|,?\s*\Z)')


def is_trace(head: bytes) -> bool:
    """The list of groups of a very large job can fill the head."""
    if not _OPENING.match(head):
        return False
    has_events = _EVENTS_BEGIN.search(head) or (b'"schemaVersion"' in head and b'"distributedInfo"' in head)
    return bool(has_events and _SIGNS.search(head))


def tasks(file: int, name: str, blocks: Iterator[bytes]) -> Iterator[Callable[[], Tables]]:
    """Raises ValueError if it has no events."""
    header, rest = _header(blocks)
    waiting, size = [rest], len(rest)
    for block in blocks:
        if size >= _PIECE_BYTES and (between := _BETWEEN_EVENTS.search(block)):
            yield partial(events.parse, file, b"".join([*waiting, block[: between.start(1)]]))
            waiting, size, block = [], 0, block[between.end(1) :]
        waiting.append(block)
        if (size := size + len(block)) > _LONGEST_EVENT_BYTES:
            break
    last = b"".join(waiting)
    end = _EVENTS_END.search(last, max(0, last.rfind(b'"ph"')))
    yield partial(events.parse, file, last[: end.start(1)] if end else last)
    yield partial(_about, file, name, header + (last[end.end(1) :] if end else b""), end is None)


def _header(blocks: Iterator[bytes]) -> tuple[bytes, bytes]:
    """What stands before the events, and what was read of them."""
    taken = b""
    for block in blocks:
        if begin := _EVENTS_BEGIN.search(taken := taken + block):
            return taken[: begin.start()], taken[begin.end() :]
        if len(taken) > _LONGEST_EVENT_BYTES:
            break
    raise ValueError("it ends before its first event")


def _about(file: int, name: str, around_the_events: bytes, is_cut: bool) -> Tables:
    tables = identity.parse(file, name, around_the_events.decode(errors="replace"))
    if is_cut:
        problem = "the trace is cut off; the events before the cut were used"
        tables["problems"] = schema.from_rows("problems", [{"file": file, "problem": problem, "cut": True}])
    return tables
