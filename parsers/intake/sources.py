"""The plain files inside a file, an archive or standard input. Containers are told by content."""

import bz2
import gzip
import io
import lzma
import os
import select
import shutil
import sys
import tarfile
import tempfile
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, cast

from msgspec import Struct

from stallscope.parsers.errors import describe_error
from stallscope.parsers.intake import cut_zip, joined_archives, zipped_documents
from stallscope.parsers.intake.locations import Location, is_clutter, printable
from stallscope.parsers.intake.streams import replayed

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

READ_ERRORS = (OSError, EOFError, zlib.error, lzma.LZMAError, zstd.ZstdError, tarfile.TarError, zipfile.BadZipFile)
MAX_NESTING = 6
MOST_MEMBERS = 100_000
# Logs shrink 10 to 100 times, and a flood of one line some 350 times.
FREE_EXPANSION_BYTES, MOST_EXPANSION = 256 << 20, 400
WRITER_SECONDS = 3
_LARGEST_ZIP_IN_MEMORY = 32 << 20
_LARGEST_READ_AT_ONCE = 256 << 10
_MAGIC_BYTES = 512
_ZIP = cut_zip.SIGNATURE
_DECOMPRESSORS: dict[bytes, Callable[[IO[bytes]], io.BufferedIOBase]] = {
    b"\x1f\x8b": lambda stream: gzip.GzipFile(fileobj=stream),
    b"BZh": bz2.BZ2File,
    b"\xfd7zXZ\x00": lzma.LZMAFile,
    b"\x28\xb5\x2f\xfd": zstd.ZstdFile,
    b"\x50\x2a\x4d\x18": zstd.ZstdFile,  # pzstd begins with a frame to skip
}


class Source(Struct, frozen=True):
    """One plain file. Its stream is valid only until the next source is asked for."""

    name: str
    stream: IO[bytes] | None
    error: str | None = None
    is_lost: bool = True  # with an error: whether it may have been a log
    path: Path | None = None  # if the stream is that whole file, which can then be read in any order
    on_skipped: Callable[[int], None] = lambda count: None  # for bytes that are read by the path


def open_sources(location: Location, on_read: Callable[[int], None]) -> Iterator[Source]:
    """The plain files in one location: itself, or an archive's members."""
    if location.error:
        yield Source(location.name, None, location.error, location.is_lost)
        return
    try:
        if location.data is not None:
            yield Source(location.name, io.BytesIO(location.data))
            return
        if location.path is None:
            yield from _Unpacker(sys.stdin.buffer, None, on_read).sources(location.name)
            return
        if (data := _read_if_small(location)) and _is_plain(data):
            on_read(len(data))
            yield Source(location.name, io.BytesIO(data), location.damage)
            return
        with opened(location.path) as stream:
            if stream.seekable() and _is_plain(stream.peek(_MAGIC_BYTES)):
                content = replayed(b"", stream, on_read)
                yield Source(location.name, content, location.damage, path=location.path, on_skipped=on_read)
            else:
                yield from _Unpacker(stream, stream if stream.seekable() else None, on_read).sources(location.name)
    except READ_ERRORS as error:
        yield Source(location.name, None, describe_error(error))


def is_plain_file(location: Location) -> bool:
    """Whether it is a regular file that is neither compressed nor an archive."""
    with suppress(OSError):
        if location.path and (location.size or location.path.is_file()):
            return _is_plain(_read_once(location.path, _MAGIC_BYTES))
    return False


def _read_if_small(location: Location) -> bytes | None:
    """All of a small regular file, in one call. Layers of streams take longer, and a job can leave thousands."""
    with suppress(OSError):
        if location.path and 0 < (size := location.size) <= _LARGEST_READ_AT_ONCE:
            return data if len(data := _read_once(location.path, size + 1)) == size else None
    return None


def _read_once(path: Path, count: int) -> bytes:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        return os.read(descriptor, count)
    finally:
        os.close(descriptor)


def opened(path: Path) -> io.BufferedReader:
    """A named pipe that nobody writes to is empty, where a plain `open` would wait for ever."""
    if not path.is_fifo():
        return path.open("rb")
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    select.select([descriptor], [], [], WRITER_SECONDS)
    os.set_blocking(descriptor, True)
    return os.fdopen(descriptor, "rb")


def _is_plain(magic: bytes) -> bool:
    return not magic.startswith((*_DECOMPRESSORS, _ZIP)) and not _is_tar(magic)


def _is_tar(magic: bytes) -> bool:
    return magic[257:262] == b"ustar"


class _Unpacker:
    """One outermost file. The limits hold for all that is nested in it together."""

    def __init__(self, stream: IO[bytes], seekable: IO[bytes] | None, on_read: Callable[[int], None]) -> None:
        self._stream, self._seekable, self._on_read = stream, seekable, on_read
        self._bytes_at_depth: Counter[int] = Counter()
        self._members = 0
        self._refusal: str | None = None

    def sources(self, name: str) -> Iterator[Source]:
        return self._unpack(name, replayed(b"", self._stream, self._on_read), self._seekable, 0)

    def _count_bytes(self, depth: int, count: int) -> None:
        self._bytes_at_depth[depth] += count
        packed = self._seekable.tell() if self._seekable else self._bytes_at_depth[0]
        if self._bytes_at_depth[depth] > FREE_EXPANSION_BYTES + MOST_EXPANSION * packed:
            self._refusal = f"it expands more than {MOST_EXPANSION} times; if it is a log, unpack it first"
        self._check()

    def _count_member(self) -> None:
        self._members += 1
        if self._members > MOST_MEMBERS:
            self._refusal = f"it has more than {MOST_MEMBERS:,} members, and the rest was left out; unpack it first"
        self._check()

    def _check(self) -> None:
        if self._refusal:
            raise OSError(self._refusal)

    def _unpack(self, name: str, stream: IO[bytes], seekable: IO[bytes] | None, depth: int) -> Iterator[Source]:
        magic = _start_of(stream)
        self._count_bytes(depth, len(magic))
        stream = replayed(magic, stream, lambda count: self._count_bytes(depth, count))
        decompress = next((opener for start, opener in _DECOMPRESSORS.items() if magic.startswith(start)), None)
        if depth > MAX_NESTING:
            yield Source(name, None, f"archives are nested more than {MAX_NESTING} deep")
        elif decompress:
            yield from self._unpack(name, cast(IO[bytes], decompress(stream)), None, depth + 1)
        elif magic.startswith(_ZIP) and (reason := zipped_documents.by_start(magic)):
            yield Source(name, None, reason, is_lost=False)
        elif magic.startswith(_ZIP) and seekable:
            yield from self._zip_members(name, seekable, depth)
        elif magic.startswith(_ZIP):
            with tempfile.SpooledTemporaryFile(_LARGEST_ZIP_IN_MEMORY) as copy:  # a zip's index is at its end
                shutil.copyfileobj(stream, copy)
                yield from self._zip_members(name, copy, depth)
        elif _is_tar(magic):
            yield from self._tar_members(name, stream, seekable, depth)
        else:
            yield Source(name, stream)

    def _tar_members(self, name: str, stream: IO[bytes], seekable: IO[bytes] | None, depth: int) -> Iterator[Source]:
        if seekable:  # then a checkpoint is jumped over
            seekable.seek(0)
        for member, content in joined_archives.tar_members(seekable or stream, can_seek=bool(seekable)):
            self._count_member()
            if content and not is_clutter(member):
                yield from self._member(f"{name}/{printable(member.removeprefix('./'))}", content, depth)

    def _member(self, name: str, content: IO[bytes], depth: int) -> Iterator[Source]:
        """A damaged member must not hide those after it."""
        try:
            yield from self._unpack(name, content, None, depth + 1)
        except READ_ERRORS as error:
            yield Source(name, None, describe_error(error))

    def _zip_members(self, name: str, stream: IO[bytes], depth: int) -> Iterator[Source]:
        try:
            archives = joined_archives.zips(stream)
        except (zipfile.BadZipFile, NotImplementedError, ValueError):
            yield Source(name, None, "the zip file's end is missing or damaged, and some members may be too")
            yield from self._cut_zip_members(name, stream, depth)
            return
        for archive in archives:
            yield from self._members_of(archive, name, depth)

    def _members_of(self, archive: zipfile.ZipFile, name: str, depth: int) -> Iterator[Source]:
        if reason := zipped_documents.by_members(archive.namelist()):
            yield Source(name, None, reason, is_lost=False)
            return
        for member in sorted(archive.infolist(), key=lambda info: info.filename):
            self._count_member()
            if not member.filename.endswith("/") and not is_clutter(member.filename):
                try:
                    content = archive.open(member)
                except (*READ_ERRORS, RuntimeError, ValueError) as error:  # encrypted, or an unknown method
                    yield Source(f"{name}/{member.filename}", None, describe_error(error))
                else:
                    yield from self._member(f"{name}/{member.filename}", content, depth)

    def _cut_zip_members(self, name: str, stream: IO[bytes], depth: int) -> Iterator[Source]:
        for member, content in cut_zip.members(stream):
            self._count_member()
            if not member.endswith("/") and not is_clutter(member):
                yield from self._member(f"{name}/{member}", content, depth)
            while rest := content.read(1 << 20):
                self._count_bytes(depth + 1, len(rest))


def _start_of(stream: IO[bytes]) -> bytes:
    """Where an error follows some bytes, the next read raises it again."""
    start = b""
    try:
        while len(start) < _MAGIC_BYTES and (more := cast(io.BufferedIOBase, stream).read1(_MAGIC_BYTES - len(start))):
            start += more
    except EOFError:
        if not start:
            raise
    return start
