"""Bytes in UTF-8, UTF-16 or UTF-32, as blocks of UTF-8 with LF line ends."""

import codecs
import io
import json
import re
from collections.abc import Callable, Iterator
from itertools import chain, islice
from typing import IO, cast

from msgspec import Struct

from stallscope.parsers.errors import describe_error
from stallscope.parsers.intake import streams
from stallscope.parsers.intake.sources import READ_ERRORS

HEAD_BYTES = 1 << 18
_BLOCK_BYTES = 1 << 20
_BLOCKS_SEARCHED_FOR_LF = 32
_HOLE = bytes(16)
_LINES = re.compile(rb"(?m)^(?=[^\x00]{100})(?:[\t\r\x1b -~]*+\n){3,}+")
_CONTROL = bytes([*range(0x07), *range(0x0E, 0x1B), *range(0x1C, 0x20)])
_PLAIN = bytes([*range(0x09, 0x0E), *range(0x20, 0x7F)])


class Decoded(Struct, frozen=True):
    head: bytes  # by which the file's kind is told
    blocks: Iterator[bytes]  # all of them, the head included
    is_verbatim: bool  # these are the file's own bytes
    is_all_head: bool


def decode(stream: IO[bytes], on_damage: Callable[[str], None]) -> Decoded:
    blocks = _raw_blocks(cast(io.BufferedIOBase, stream), on_damage)
    first = own_first = next(blocks, b"")
    if first.startswith(b"\0\0"):  # as logrotate's copytruncate leaves it
        filled = streams.of_blocks(_after_nuls(chain([first], blocks)))
        blocks = _raw_blocks(cast(io.BufferedIOBase, filled), on_damage)
        first = next(blocks, b"")
        if own_first.startswith(_HOLE) and (not first or is_text(first)):
            on_damage("it begins with a run of NUL bytes, so some text may be lost")
    is_all_head = len(first) < HEAD_BYTES
    blocks = _as_utf8(first, blocks)
    head = b"".join(blocks) if is_all_head else next(blocks, b"")
    blocks = chain([head], blocks)
    if b"\n" not in head and b"\r" in head and not head.startswith(b"\x80"):  # a pickle's bytes must stay
        ahead = list(islice(blocks, _BLOCKS_SEARCHED_FOR_LF))
        blocks = chain(ahead, blocks)
        if not any(b"\n" in block for block in ahead):  # else it is a progress bar
            head, blocks = head.replace(b"\r", b"\n"), (block.replace(b"\r", b"\n") for block in blocks)
    return Decoded(head, blocks, head == own_first, is_all_head)


def _as_utf8(first: bytes, rest: Iterator[bytes]) -> Iterator[bytes]:
    """UTF-8 is passed on unchecked: only the few lines that matter are ever decoded."""
    encoding = json.detect_encoding(first)
    if encoding.startswith("utf-8"):
        return chain([first.removeprefix(codecs.BOM_UTF8)], rest)
    return (text.encode() for text in codecs.iterdecode(chain([first], rest), encoding, "replace"))


def _after_nuls(blocks: Iterator[bytes]) -> Iterator[bytes]:
    yield next((block.lstrip(b"\0") for block in blocks if block != bytes(len(block))), b"")
    yield from blocks


def is_text(head: bytes) -> bool:
    sample = head[:16384]
    if b"\x00" in sample:  # network file systems leave runs of NULs in real logs, so only scattered ones count
        sample = re.sub(rb"\x00{16,}", b"", sample)
    odd = sample.translate(None, _PLAIN)
    controls, plain = len(odd) - len(odd.translate(None, _CONTROL)), len(sample) - len(odd)
    if controls <= len(sample) // 50 and plain > len(sample) // 20:
        return True
    # A log with garbage in it still has whole lines, before the garbage or in quantity.
    in_lines = sum(len(run) for run in _LINES.findall(head))
    return bool(_LINES.match(head)) or in_lines > len(head) // 10


def _raw_blocks(stream: io.BufferedIOBase, on_damage: Callable[[str], None]) -> Iterator[bytes]:
    wanted, at_end = HEAD_BYTES, False
    while not at_end:
        parts: list[bytes] = []
        while wanted > 0 and not at_end:
            try:
                parts.append(stream.read1(wanted))
            except READ_ERRORS as error:
                on_damage(f"could not be read to its end ({describe_error(error)}); what came before was used")
                parts.append(b"")
            wanted, at_end = wanted - len(parts[-1]), not parts[-1]
        if block := b"".join(parts):
            yield block
        wanted = _BLOCK_BYTES
