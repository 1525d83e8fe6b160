"""Find the files behind paths, folders, archives and standard input. Containers are told by content."""

import bz2
import gzip
import io
import lzma
import os
import shutil
import sys
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, cast

from stallscope.parsers.errors import InputError

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

READ_ERRORS = (OSError, EOFError, zlib.error, lzma.LZMAError, zstd.ZstdError, tarfile.TarError, zipfile.BadZipFile)
MAX_NESTING = 6
_LARGEST_ZIP_IN_MEMORY = 32 << 20
_MAGIC_BYTES = 512
_ZIP = b"PK\x03\x04"
_CHECKPOINT = "a PyTorch checkpoint, not a log"
_DECOMPRESSORS: dict[bytes, Callable[[IO[bytes]], io.BufferedIOBase]] = {
    b"\x1f\x8b": lambda stream: gzip.GzipFile(fileobj=stream),
    b"BZh": bz2.BZ2File,
    b"\xfd7zXZ\x00": lzma.LZMAFile,
    b"\x28\xb5\x2f\xfd": zstd.ZstdFile,
    b"\x50\x2a\x4d\x18": zstd.ZstdFile,  # pzstd begins with a frame to skip
}


@dataclass(frozen=True)
class Location:
    """A file on disk (or standard input, with no path) and the name that reports give it."""

    name: str
    path: Path | None
    error: str | None = None

    @property
    def size(self) -> int:
        return self.path.stat().st_size if self.path and self.path.is_file() else 0


@dataclass(frozen=True)
class Source:
    """One plain file. Its stream is valid only until the next source is asked for."""

    name: str
    stream: IO[bytes] | None
    error: str | None = None
    path: Path | None = None  # if the stream is that whole file, which can then be read in any order
    on_skipped: Callable[[int], None] = lambda count: None  # for bytes that are read by the path


def describe_error(error: Exception) -> str:
    return getattr(error, "strerror", None) or str(error) or type(error).__name__


def find_files(paths: Sequence[str], skip_folder: Callable[[Path], bool]) -> list[Location]:
    """Every file once, in a stable order."""
    found: dict[str, Location] = {}
    for typed in paths:
        path = Path(typed)
        if typed == "-":
            locations = [Location("-", None)]
        elif not os.path.exists(typed):  # noqa: PTH110  (Path.exists raises where this says no)
            raise InputError(f"{typed}: no such file or folder")
        elif path.is_dir():
            locations = list(_walk(path, Path() if len(paths) == 1 else path, skip_folder))
        else:
            locations = [Location(_printable(typed), path)]
        for location in locations:
            found.setdefault(os.path.realpath(location.path) if location.path else "-", location)
    if not found:
        raise InputError(f"{', '.join(paths)}: the folder holds no files")
    return list(found.values())


def _printable(name: str) -> str:
    return os.fsencode(name).decode("utf-8", "replace")


def _walk(folder: Path, shown_as: Path, skip_folder: Callable[[Path], bool]) -> Iterator[Location]:
    try:
        entries = sorted(folder.iterdir(), key=str)
    except OSError as error:
        yield Location(_printable(shown_as.as_posix()), folder, describe_error(error))
        return
    for entry in entries:
        shown = shown_as / entry.name
        if os.path.isfile(entry):  # noqa: PTH113
            yield Location(_printable(shown.as_posix()), entry)
        elif not os.path.isdir(entry):  # noqa: PTH112
            yield Location(_printable(shown.as_posix()), entry, "not a regular file")
        elif entry.is_symlink():
            yield Location(_printable(shown.as_posix()), entry, "a link to a folder; give it as a PATH to read it")
        elif entry.name != ".git" and not skip_folder(entry):
            yield from _walk(entry, shown, skip_folder)


def open_sources(location: Location, on_read: Callable[[int], None]) -> Iterator[Source]:
    """The plain files in one location: itself, or an archive's members."""
    if location.error:
        yield Source(location.name, None, location.error)
        return
    try:
        if location.path is None:
            yield from _unpack(location.name, _Replayed(b"", sys.stdin.buffer, on_read).buffered(), None, 0)
            return
        with location.path.open("rb") as stream:
            seekable = stream if stream.seekable() else None
            if seekable and _is_plain(stream.peek(_MAGIC_BYTES)):
                yield Source(location.name, _Replayed(b"", stream, on_read).buffered(), None, location.path, on_read)
            else:
                yield from _unpack(location.name, _Replayed(b"", stream, on_read).buffered(), seekable, 0)
    except READ_ERRORS as error:
        yield Source(location.name, None, describe_error(error))


def _is_plain(magic: bytes) -> bool:
    return not magic.startswith((*_DECOMPRESSORS, _ZIP)) and not _is_tar(magic)


def _is_tar(magic: bytes) -> bool:
    return magic[257:262] == b"ustar"


def _unpack(name: str, stream: IO[bytes], seekable: IO[bytes] | None, depth: int) -> Iterator[Source]:
    magic = stream.read(_MAGIC_BYTES)
    stream = _Replayed(magic, stream).buffered()
    decompress = next((opener for start, opener in _DECOMPRESSORS.items() if magic.startswith(start)), None)
    if depth > MAX_NESTING:
        yield Source(name, None, f"archives are nested more than {MAX_NESTING} deep")
    elif decompress:
        yield from _unpack(name, cast(IO[bytes], decompress(stream)), None, depth + 1)
    elif magic.startswith(_ZIP) and b"/data.pkl" in magic:  # its first member
        yield Source(name, None, _CHECKPOINT)
    elif magic.startswith(_ZIP) and seekable:
        yield from _zip_members(name, seekable, depth)
    elif magic.startswith(_ZIP):
        with tempfile.SpooledTemporaryFile(_LARGEST_ZIP_IN_MEMORY) as copy:  # a zip's index is at its end
            shutil.copyfileobj(stream, copy)
            yield from _zip_members(name, copy, depth)
    elif _is_tar(magic):
        yield from _tar_members(name, stream, seekable, depth)
    else:
        yield Source(name, stream)


def _tar_members(name: str, stream: IO[bytes], seekable: IO[bytes] | None, depth: int) -> Iterator[Source]:
    if seekable:  # then a checkpoint is jumped over
        seekable.seek(0)
    with tarfile.open(fileobj=seekable or stream, mode="r:" if seekable else "r|") as archive:
        for member in archive:
            if member.isfile() and (content := archive.extractfile(member)):
                yield from _member(f"{name}/{_printable(member.name.removeprefix('./'))}", content, depth)


def _member(name: str, content: IO[bytes], depth: int) -> Iterator[Source]:
    """A damaged member must not hide those after it."""
    try:
        yield from _unpack(name, content, None, depth + 1)
    except READ_ERRORS as error:
        yield Source(name, None, describe_error(error))


def _zip_members(name: str, stream: IO[bytes], depth: int) -> Iterator[Source]:
    with zipfile.ZipFile(stream) as archive:
        if any(member.endswith("/data.pkl") for member in archive.namelist()):
            yield Source(name, None, _CHECKPOINT)
            return
        for member in sorted(archive.infolist(), key=lambda info: info.filename):
            if member.is_dir():
                continue
            try:
                with archive.open(member) as content:
                    yield from _unpack(f"{name}/{member.filename}", content, None, depth + 1)
            except (*READ_ERRORS, RuntimeError) as error:  # RuntimeError: encrypted, or an unknown method
                yield Source(f"{name}/{member.filename}", None, describe_error(error))


class _Replayed(io.RawIOBase):
    """Bytes that were already taken from a stream, then the rest of it."""

    def __init__(self, taken: bytes, rest: IO[bytes], on_read: Callable[[int], None] | None = None) -> None:
        self._taken, self._rest, self._on_read = taken, rest, on_read

    def buffered(self) -> IO[bytes]:
        return io.BufferedReader(self)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: "bytearray | memoryview") -> int:  # type: ignore[override]
        if self._taken:
            data, self._taken = self._taken[: len(buffer)], self._taken[len(buffer) :]
            buffer[: len(data)] = data
            return len(data)
        # One read at a time, so that what a damaged archive still yields is not lost with the error.
        count = cast(io.BufferedIOBase, self._rest).readinto1(buffer)
        if self._on_read:
            self._on_read(count)
        return count
