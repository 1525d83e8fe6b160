"""Small adapters between byte streams."""

import io
import weakref
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, cast


def replayed(taken: bytes, rest: IO[bytes], on_read: Callable[[int], None] | None = None) -> IO[bytes]:
    """Bytes that were already taken from a stream, then the rest of it."""
    return io.BufferedReader(_Replayed(taken, rest, on_read))


def of_blocks(blocks: Iterator[bytes]) -> IO[bytes]:
    return io.BufferedReader(_Blocks(blocks))


def ends_of(path: Path, size: int) -> tuple[bytes, bytes]:
    """A file's first bytes, and the last of those after them."""
    with path.open("rb", 0) as file:
        head = file.read(size)
        file.seek(max(len(head), file.seek(0, io.SEEK_END) - size))
        return head, file.read(size)


class Ends(io.RawIOBase):
    """Keeps the same of a stream that passes through it."""

    def __init__(self, size: int) -> None:
        self._size, self._head, self._tail = size, b"", b""

    def tap(self, stream: IO[bytes]) -> IO[bytes]:
        self._stream = weakref.proxy(stream)  # the ends outlive it, and its buffers must not
        return io.BufferedReader(self)

    def both(self) -> tuple[bytes, bytes]:
        return self._head, self._tail

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: "bytearray | memoryview") -> int:  # type: ignore[override]
        count = cast(io.BufferedIOBase, self._stream).readinto1(buffer)
        taken = min(count, self._size - len(self._head))
        self._head += buffer[:taken]
        self._tail = (self._tail + buffer[max(taken, count - self._size) : count])[-self._size :]
        return count


class _Replayed(io.RawIOBase):
    def __init__(self, taken: bytes, rest: IO[bytes], on_read: Callable[[int], None] | None) -> None:
        self._taken, self._rest, self._on_read = taken, rest, on_read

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


class _Blocks(io.RawIOBase):
    def __init__(self, blocks: Iterator[bytes]) -> None:
        self._blocks, self._current = filter(None, blocks), io.BytesIO()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: "bytearray | memoryview") -> int:  # type: ignore[override]
        if not (count := self._current.readinto(buffer)):
            self._current = io.BytesIO(next(self._blocks, b""))
        return count or self._current.readinto(buffer)
