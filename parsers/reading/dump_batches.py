"""Parse Flight Recorder dumps several to a task, since a job has one for each rank."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import TypeVar

from msgspec import Struct

from stallscope.parsers import schema
from stallscope.parsers.formats.pytorch import dump_entries, flight_recorder
from stallscope.parsers.reading import rank_limit
from stallscope.parsers.reading.processes import Processes
from stallscope.parsers.reading.tasks import Parsed

_Work = TypeVar("_Work")
_BYTES_IN_A_BATCH = 4 << 20
_LARGEST_BYTES = 8 << 20  # larger ones are loaded one at a time, since a dump takes many times its size


class DumpFile(Struct, frozen=True):
    file: int
    name: str
    data: bytes


class ParsedDumps(Parsed, kw_only=True):
    refused: dict[int, str]  # the reasons, by file


def accepts(parse: object, data: bytes) -> bool:
    """Whether a file that is read whole can join a batch."""
    return parse is flight_recorder.parse and len(data) <= _LARGEST_BYTES


def batched(work: Iterable[_Work | DumpFile], processes: Processes | None) -> Iterator[_Work | Callable[[], Parsed]]:
    """The work, with tasks in the place of the dumps. Only a full batch is worth starting a process."""
    batch: list[DumpFile] = []
    size = 0
    for each in work:
        if not isinstance(each, DumpFile):
            if batch:
                yield partial(_parse, batch, None)
            yield each
            batch, size = [], 0
            continue
        batch.append(each)
        if (size := size + len(each.data)) >= _BYTES_IN_A_BATCH:
            yield partial(_parse, batch, processes)
            batch, size = [], 0
    if batch:
        yield partial(_parse, batch, None)


def _parse(batch: list[DumpFile], processes: Processes | None) -> Parsed:
    files = [(each.name, each.data) for each in batch]
    outcomes = processes.call(dump_entries.read_each, files) if processes else dump_entries.read_each(files)
    read = {each.file: outcome for each, outcome in zip(batch, outcomes, strict=True)}
    dumps = {file: dump for file, dump in read.items() if not isinstance(dump, str)}
    tables = rank_limit.applied(flight_recorder.tables(dumps))
    if "problems" in tables:  # it names only the first file that has one
        tables = {}
        for file, dump in dumps.items():
            schema.add(tables, rank_limit.applied(flight_recorder.tables({file: dump})))
    return ParsedDumps(tables, refused={file: reason for file, reason in read.items() if isinstance(reason, str)})
