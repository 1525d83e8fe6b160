"""The members of a zip whose end is missing. `zipfile` needs the index there, but each member has a header too."""

import struct
import zipfile
import zlib
from collections.abc import Iterator
from typing import IO

from stallscope.parsers.intake import streams

SIGNATURE = b"PK\x03\x04"
_HEADER = struct.Struct("<4s2xHH8xI4xHH")
_BLOCK_BYTES = 1 << 16
_LONGEST_DESCRIPTOR = 24


def members(archive: IO[bytes]) -> Iterator[tuple[str, IO[bytes]]]:
    """Each must be read to its end before the next is asked for."""
    archive.seek(0)
    while len(header := archive.read(_HEADER.size)) == _HEADER.size:
        signature, flags, method, size, name_length, extra_length = _HEADER.unpack(header)
        if signature != SIGNATURE or flags & 1 or method not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            return
        name = archive.read(name_length + extra_length)[:name_length].decode("utf-8", "replace")
        content = streams.of_blocks(_inflated(archive) if method else _stored(archive, size))
        yield name, content
        at = archive.tell()
        archive.seek(at + max(0, archive.read(_LONGEST_DESCRIPTOR + len(SIGNATURE)).find(SIGNATURE)))


def _stored(archive: IO[bytes], size: int) -> Iterator[bytes]:
    while size:
        block = _next_block(archive, min(size, _BLOCK_BYTES))
        size -= len(block)
        yield block


def _inflated(archive: IO[bytes]) -> Iterator[bytes]:
    inflater = zlib.decompressobj(-zlib.MAX_WBITS)
    while not inflater.eof:
        yield inflater.decompress(_next_block(archive, _BLOCK_BYTES // 16))
    archive.seek(archive.tell() - len(inflater.unused_data))


def _next_block(archive: IO[bytes], size: int) -> bytes:
    if not (block := archive.read(size)):
        raise EOFError("the zip file ends here")
    return block
