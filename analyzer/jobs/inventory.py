"""The files of an input, with the members of its archives, and the two ends of each."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from stallscope.parsers.errors import InputError, describe_error
from stallscope.parsers.formats import table
from stallscope.parsers.formats.job_signs import JobSigns
from stallscope.parsers.intake import decoding, streams
from stallscope.parsers.intake.locations import Location
from stallscope.parsers.intake.sources import READ_ERRORS, Source, is_plain_file, open_sources

# Of each end of a file. The more files there are, the less is looked at.
_MOST_BYTES, _FEWEST_BYTES, _BYTES_OF_ALL = 64 << 10, 4 << 10, 4 << 20
_BLOCK_BYTES = 1 << 20


class File:
    """`member` is its place among the sources of an archive, or None if it is the whole location."""

    def __init__(
        self, name: str, location: Location, member: int | None, ends: Callable[[], tuple[bytes, bytes]]
    ) -> None:
        self.name, self.location, self.member, self._ends = name, location, member, ends

    @cached_property
    def signs(self) -> JobSigns:
        return JobSigns(self.name, *self._ends())


class Inventory:
    """An archive can only be looked into as it is unpacked, so `watching` notes what the parsers read."""

    def __init__(self, locations: Sequence[Location]) -> None:
        self._locations = locations
        self._files = {each: [self._whole(each)] for each in locations if each.error or is_plain_file(each)}
        self._count = len(self._files)

    @property
    def is_complete(self) -> bool:
        return all(each in self._files for each in self._locations)

    @property
    def files(self) -> list[File]:
        """What has not been watched is unpacked now."""
        for location in (each for each in self._locations if each not in self._files):
            for source in self.watching(location, open_sources(location, lambda _: None)):
                is_all = len(self._locations) == 1 and source.name == location.name
                if source.stream and not is_all:
                    with suppress(*READ_ERRORS):
                        _skim(source)
        return [file for each in self._locations for file in self._files[each]]

    def watching(self, location: Location, sources: Iterator[Source]) -> Iterator[Source]:
        if location in self._files:
            yield from sources
            return
        files = self._files[location] = []
        for number, source in enumerate(sources):
            self._count += 1
            ends = streams.Ends(_bytes_of_each(self._count // 4))
            files.append(File(source.name, location, None if source.name == location.name else number, ends.both))
            yield Source(source.name, source.stream and ends.tap(source.stream), source.error, source.is_lost)

    def _whole(self, location: Location) -> File:
        def ends() -> tuple[bytes, bytes]:
            with suppress(OSError):
                if location.path and not location.error:
                    return streams.ends_of(location.path, _bytes_of_each(self._count))
            return b"", b""

        return File(location.name, location, None, ends)


def as_files(locations: Sequence[Location]) -> list[File]:
    """A file for each. One that would have to be unpacked is known only by its name."""
    plain = {file.location: file for file in Inventory(list(filter(is_plain_file, locations))).files}
    return [plain.get(each) or File(each.name, each, None, lambda: (b"", b"")) for each in locations]


def _bytes_of_each(count: int) -> int:
    return max(_FEWEST_BYTES, min(_MOST_BYTES, _BYTES_OF_ALL // max(1, count)))


def _skim(source: Source) -> None:
    """Read a log to its end, and only the start of anything else."""
    assert source.stream is not None
    if table.recognise(source.name, decoding.decode(source.stream, lambda _: None).head)[1] is table.InPieces.LOG:
        while source.stream.read(_BLOCK_BYTES):
            pass


def as_locations(files: Sequence[File], folder: Callable[[], Path]) -> dict[File, Location]:
    """Each file by itself. Members are unpacked into the `folder`, under numbers, with their archive's time."""
    found = {file: file.location for file in files if file.member is None}
    members: dict[Location, dict[int | None, File]] = defaultdict(dict)
    for file in (file for file in files if file.member is not None):
        members[file.location][file.member] = file
    for archive, wanted in members.items():
        if not (archive.path and archive.path.is_file()):
            raise InputError(f"{archive.name}: it holds several jobs; save it as a file, and give that to --each")
        for number, source in enumerate(open_sources(archive, lambda _: None)):
            if number in wanted:
                found[wanted[number]] = _unpacked(source, archive.path, archive.source, folder())
    return found


def _unpacked(source: Source, archive: Path, taken_from: Path | None, folder: Path) -> Location:
    if source.stream is None:
        return Location(source.name, None, source.error, is_lost=source.is_lost)
    damage: list[str] = []
    text, path = decoding.decode(source.stream, damage.append), folder / os.urandom(8).hex()
    reading = table.recognise(source.name, text.head)[1]
    is_useless = isinstance(reading, table.Skipped) and not reading.unless_alone
    try:
        with path.open("wb") as copy:  # of a checkpoint, the start is enough to list it
            copy.writelines([text.head] if is_useless else text.blocks)
        os.utime(path, ns=(0, archive.stat().st_mtime_ns))
    except OSError as error:
        raise InputError(f"{folder}: cannot write there: {describe_error(error)}") from error
    return Location(source.name, path, taken_from=taken_from, damage=next(iter(damage), None))
