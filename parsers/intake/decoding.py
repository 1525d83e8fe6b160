"""Bytes in any common encoding, as blocks of UTF-8 with LF line ends."""

import codecs
import io
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from typing import IO, cast

from stallscope.parsers.errors import describe_error
from stallscope.parsers.intake import streams
from stallscope.parsers.intake.sources import READ_ERRORS

HEAD_BYTES = 1 << 18
_BLOCK_BYTES = 1 << 20
_BLOCKS_SEARCHED_FOR_LF = 32
_HOLE = bytes(16)
_LINES = re.compile(rb"(?m)^(?=[^\x00]{100})(?:[\t\r\x1b -~]*+\n){3,}+")
_CONTROL = bytes([*range(0x07), *range(0x0E, 0x1B), *range(0x1C, 0x20)])


@dataclass(frozen=True)
class Decoded:
    head: bytes  # by which the file's kind is told
    blocks: Iterator[bytes]  # all of them, the head included
    is_verbatim: bool  # these are the file's own bytes
    is_all_head: bool


def decode(stream: IO[bytes], on_damage: Callable[[str], None]) -> Decoded:
    raw = _raw_blocks(cast(io.BufferedIOBase, stream), on_damage)
    first = next(raw, b"")
    if is_after_a_hole := first.startswith(_HOLE):  # as logrotate's copytruncate leaves it
        on_damage("it begins with a run of NUL bytes, where text may have been")
        raw = _raw_blocks(cast(io.BufferedIOBase, streams.of_blocks(_after_nuls(chain([first], raw)))), on_damage)
        first = next(raw, b"")
    is_all_head = len(first) < HEAD_BYTES
    blocks: Iterator[bytes] = chain([first.removeprefix(codecs.BOM_UTF8)], raw)
    if first.startswith(b"\x80"):  # a pickle, whose bytes must stay as they are
        return Decoded(first, blocks, not is_after_a_hole, is_all_head)
    if encoding := _wide_encoding(first):
        blocks = (text.encode() for text in codecs.iterdecode(blocks, encoding, "replace"))
    head = b"".join(blocks) if is_all_head else next(blocks, b"")
    blocks = chain([head], blocks)
    if b"\n" not in head and b"\r" in head:
        ahead = list(islice(blocks, _BLOCKS_SEARCHED_FOR_LF))
        blocks = chain(ahead, blocks)
        if not any(b"\n" in block for block in ahead):  # else it is a progress bar
            head, blocks = head.replace(b"\r", b"\n"), (block.replace(b"\r", b"\n") for block in blocks)
    return Decoded(head, blocks, head == first and not is_after_a_hole, is_all_head)


def _after_nuls(blocks: Iterator[bytes]) -> Iterator[bytes]:
    yield next((block.lstrip(b"\0") for block in blocks if block != bytes(len(block))), b"")
    yield from blocks


def is_text(head: bytes) -> bool:
    sample = head[:16384]
    if b"\x00" in sample:  # network file systems leave runs of NULs in real logs, so only scattered ones count
        sample = re.sub(rb"\x00{16,}", b"", sample)
    if sample and len(sample) - len(sample.translate(None, _CONTROL)) <= len(sample) // 50:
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


def _wide_encoding(head: bytes) -> str | None:
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    for encoding, pair in (("utf-16-le", rb"[\t\n\r -~]\x00"), ("utf-16-be", rb"\x00[\t\n\r -~]")):
        if re.match(rb"(?:%b){12}" % pair, head):
            return encoding
    return None
