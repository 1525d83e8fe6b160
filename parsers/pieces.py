"""Cut a file into pieces that can be parsed independently of each other."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import polars as pl

PIECE_BYTES = 8 << 20
MARGIN_BYTES = 64 << 10
_BETWEEN_OBJECTS = re.compile(rb"\}\s*,\s*(?=\{)")


@dataclass(frozen=True)
class Piece:
    """Part of a file. The margins repeat its neighbours' lines, so that a torn or wrapped line is seen whole."""

    file: int
    first_line: int
    data: bytes
    line_breaks: int
    before: bytes = b""
    after: bytes = b""
    is_last: bool = True
    files: pl.DataFrame | None = None  # if it is a batch of whole files


def log_pieces(file: int, blocks: Iterator[bytes], size: int) -> Iterator[Piece]:
    line, before = 1, b""
    for data, rest in _cut(blocks, size, _after_last_line):
        after = rest[: rest.rfind(b"\n", 0, MARGIN_BYTES) + 1] if len(rest) > MARGIN_BYTES else rest
        yield Piece(file, line, data, breaks := _line_breaks(data), before, after, not rest)
        line += breaks
        tail = before + data[-MARGIN_BYTES - 1 :]
        before = tail[tail.find(b"\n", len(tail) - MARGIN_BYTES - 1) + 1 :] if len(tail) > MARGIN_BYTES else tail


def timeline_pieces(file: int, blocks: Iterator[bytes], size: int) -> Iterator[Piece]:
    line = 1
    for data, rest in _cut(blocks, size, _after_last_object):
        yield Piece(file, line, data, breaks := _line_breaks(data), is_last=not rest)
        line += breaks


def _line_breaks(data: bytes) -> int:
    """`bytes.count` looks at every byte, where `replace` finds them with memchr."""
    return len(data) - len(data.replace(b"\n", b""))


def _after_last_line(buffer: bytes, limit: int) -> int:
    return buffer.rfind(b"\n", 0, limit) + 1 or buffer.find(b"\n", limit) + 1


def _after_last_object(buffer: bytes, limit: int) -> int:
    near = _BETWEEN_OBJECTS.search(buffer, max(0, limit - 4096 if limit > 8192 else limit))
    return near.end() if near else _after_last_line(buffer, limit)


def _cut(blocks: Iterator[bytes], size: int, boundary: Callable[[bytes, int], int]) -> Iterator[tuple[bytes, bytes]]:
    """Pieces of about `size` bytes, each with what is buffered behind it: a margin at least, or the file's end."""
    buffer = b""
    for block in blocks:
        buffer += block
        while len(buffer) > size + MARGIN_BYTES and 0 < (end := boundary(buffer, size)) < len(buffer) - MARGIN_BYTES:
            data, buffer = buffer[:end], buffer[end:]
            yield data, buffer
    while buffer:
        end = (boundary(buffer, size) if len(buffer) > size else 0) or len(buffer)
        data, buffer = buffer[:end], buffer[end:]
        yield data, buffer
