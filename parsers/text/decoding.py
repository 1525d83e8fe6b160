"""Bytes in any common encoding, as blocks of UTF-8 with LF line ends."""

import codecs
import io
import re
from collections.abc import Callable, Iterator
from itertools import chain
from typing import IO, cast

from stallscope.parsers.sources import READ_ERRORS, describe_error

HEAD_BYTES = 1 << 18
_CONTROL = re.compile(rb"[\x01-\x06\x0e-\x1a\x1c-\x1f]")


def read_blocks(stream: IO[bytes], size: int, on_damage: Callable[[str], None]) -> tuple[bytes, Iterator[bytes]]:
    """The file's head, by which its kind is told, and all its blocks, the head included."""
    raw = _raw_blocks(cast(io.BufferedIOBase, stream), size, on_damage)
    head = next(raw, b"")
    blocks: Iterator[bytes] = chain([head.removeprefix(codecs.BOM_UTF8)], raw)
    if head.startswith(b"\x80"):  # a pickle, whose bytes must stay as they are
        return head, blocks
    if encoding := _wide_encoding(head):
        blocks = (text.encode() for text in codecs.iterdecode(blocks, encoding, "replace"))
    head = next(blocks, b"")
    blocks = chain([head], blocks)
    if b"\n" not in head and b"\r" in head and len(head) < HEAD_BYTES:
        return head.replace(b"\r", b"\n"), (block.replace(b"\r", b"\n") for block in blocks)
    return head, blocks


def is_text(head: bytes) -> bool:
    # Network file systems leave runs of NULs in real logs, so only scattered ones count.
    sample = re.sub(rb"\x00{16,}", b"", head[:16384])
    return bool(sample) and len(_CONTROL.findall(sample)) + sample.count(b"\x00") <= len(sample) // 50


def _raw_blocks(stream: io.BufferedIOBase, size: int, on_damage: Callable[[str], None]) -> Iterator[bytes]:
    wanted, at_end = HEAD_BYTES, False
    while not at_end:
        parts: list[bytes] = []
        while wanted > 0 and not at_end:
            try:
                parts.append(stream.read1(min(wanted, 1 << 20)))
            except READ_ERRORS as error:
                on_damage(f"could not be read to its end ({describe_error(error)}); what came before was used")
                parts.append(b"")
            wanted, at_end = wanted - len(parts[-1]), not parts[-1]
        if block := b"".join(parts):
            yield block
        wanted = size


def _wide_encoding(head: bytes) -> str | None:
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    for encoding, pair in (("utf-16-le", rb"[\t\n\r -~]\x00"), ("utf-16-be", rb"\x00[\t\n\r -~]")):
        if re.match(rb"(?:%b){12}" % pair, head):
            return encoding
    return None
