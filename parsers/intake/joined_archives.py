"""Archives that were joined with `cat`, or are damaged in the middle. `tarfile` and `zipfile` would drop a part."""

import io
import tarfile
import zipfile
from collections.abc import Iterator
from typing import IO, Self

from stallscope.parsers.intake.cut_zip import SIGNATURE


def tar_members(stream: IO[bytes], can_seek: bool) -> Iterator[tuple[str, IO[bytes] | None]]:
    """Each member's name, with its content if it is a file. At the end, raises TarError if blocks were passed over."""
    bad_headers = 0

    class Member(tarfile.TarInfo):
        @classmethod
        def fromtarfile(cls, archive: tarfile.TarFile) -> Self:
            nonlocal bad_headers
            try:
                return super().fromtarfile(archive)
            except tarfile.HeaderError as error:
                bad_headers += type(error).__name__ in ("InvalidHeaderError", "TruncatedHeaderError")
                raise

    try:
        with tarfile.open(
            fileobj=stream, mode="r:" if can_seek else "r|", ignore_zeros=True, tarinfo=Member
        ) as archive:
            for member in archive:
                yield member.name, archive.extractfile(member) if member.isfile() else None
    except (OverflowError, ValueError) as error:  # tarfile does not check the numbers in a header
        raise tarfile.ReadError("a header in the tar file is damaged") from error
    if bad_headers:
        raise tarfile.ReadError("a part of the tar file is damaged or is no tar, and was left out")


def zips(stream: IO[bytes]) -> list[zipfile.ZipFile]:
    """The zip files that stand end to end in it. Raises what ZipFile does."""
    found = [zipfile.ZipFile(stream)]
    while start := min((member.header_offset for member in found[0].infolist()), default=0):
        stream.seek(start)
        if stream.read(len(SIGNATURE)) != SIGNATURE:
            break
        found.insert(0, zipfile.ZipFile(io.BufferedReader(_Start(stream, start))))
    return found


class _Start(io.RawIOBase):
    """The first bytes of a stream that others read too."""

    def __init__(self, stream: IO[bytes], size: int) -> None:
        self._stream, self._size, self._at = stream, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._at = max(0, offset + (0, self._at, self._size)[whence])
        return self._at

    def readinto(self, buffer: "bytearray | memoryview") -> int:  # type: ignore[override]
        self._stream.seek(self._at)
        data = self._stream.read(max(0, min(len(buffer), self._size - self._at)))
        buffer[: len(data)], self._at = data, self._at + len(data)
        return len(data)
