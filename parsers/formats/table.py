"""Every kind of file: how it is recognised, and how it is read. The first row that fits is taken."""

from collections.abc import Callable, Iterator
from enum import Enum, auto

import polars as pl
from msgspec import Struct

from stallscope.parsers import own_reports
from stallscope.parsers.formats import irrelevant, kineto, newest_first, project_files, sacct, structured, timeline
from stallscope.parsers.formats.pytorch import flight_recorder
from stallscope.parsers.formats.retelling import RetoldLine
from stallscope.parsers.formats.structured import printed
from stallscope.parsers.intake.zipped_documents import OFFICE
from stallscope.parsers.schema import Tables

_LARGEST_WHOLE_BYTES = 256 << 20


class Skipped(Struct, frozen=True):
    reason: str | None  # `{}` is what the file was recognised as
    unless_alone: bool = False  # someone who gives only a page of notes means the log that is pasted into it


class Whole(Struct, frozen=True):
    parse: Callable[[int, str, bytes], Tables]  # of the file's number, name and bytes; raises ValueError


class Retold(Struct, frozen=True):
    retell: Callable[[bytes], list[RetoldLine] | pl.DataFrame]  # a table for a job's log; raises ValueError


class InTasks(Struct, frozen=True):
    cut: Callable[[int, str, Iterator[bytes]], Iterator[Callable[[], Tables]]]  # raises ValueError


class InPieces(Enum):
    TIMELINE = auto()
    LOG = auto()


Reading = Skipped | Whole | Retold | InTasks | InPieces
NEWEST_FIRST = Retold(newest_first.retell)


class Format(Struct, frozen=True):
    name: str
    recognise: Callable[[str, bytes], bool | str | None]  # by name and head; a string is a more exact name
    reading: Reading


def _by_head(recognise: Callable[[bytes], bool | str | None]) -> Callable[[str, bytes], bool | str | None]:
    return lambda name, head: recognise(head)


FORMATS = (
    Format("a PyTorch profiler trace", _by_head(kineto.is_trace), InTasks(kineto.tasks)),
    Format(flight_recorder.KIND, _by_head(flight_recorder.is_dump), Whole(flight_recorder.parse)),
    Format(
        "a pickle",
        _by_head(flight_recorder.is_pickle),
        Skipped("a pickle, but not a Flight Recorder dump; it was not loaded"),
    ),
    Format("a stallscope report", _by_head(own_reports.is_report), Skipped("skipped as {}, not a log")),
    Format("a job's other artifact", _by_head(irrelevant.kind_of), Skipped("skipped as {}, not a log")),
    Format("an office document", _by_head(irrelevant.is_office_document), Skipped(OFFICE)),
    Format("a Horovod timeline", _by_head(timeline.is_timeline), InPieces.TIMELINE),
    Format("a Chrome trace", _by_head(timeline.is_foreign_trace), Skipped("{}, but not a Horovod timeline")),
    Format("a job's output in a document", _by_head(printed.kind_of), Retold(printed.retell)),
    Format("a tool's JSON", _by_head(structured.kind_of_json), Retold(structured.retell_json)),
    Format("kubectl's YAML", _by_head(structured.is_yaml), Retold(structured.retell_yaml)),
    Format("sacct's table", _by_head(sacct.is_table), Retold(sacct.retell)),
    Format("an empty file", _by_head(lambda head: not head.strip()), Skipped(None)),
    Format("binary data", _by_head(irrelevant.is_binary), Skipped("not a text file")),
    Format(
        "a project's file",
        project_files.kind_of,
        Skipped("skipped as {}, not a log; name it *.log if it is one", unless_alone=True),
    ),
    Format("a newest-first export", _by_head(newest_first.is_export), NEWEST_FIRST),
    Format("a log", lambda name, head: True, InPieces.LOG),
)


def recognise(name: str, head: bytes) -> tuple[str, Reading]:
    """What the file is, in words, and how to read it."""
    return next(
        (found if isinstance(found, str) else each.name, each.reading)
        for each in FORMATS
        if (found := each.recognise(name, head))
    )


def not_used(kind: str, reason: str) -> str:
    return f"{kind} that was not used: {reason}"


def whole(blocks: Iterator[bytes]) -> bytes:
    """For the formats that cannot be read in pieces. Raises ValueError."""
    taken, size = [], 0
    for block in blocks:
        taken.append(block)
        if (size := size + len(block)) > _LARGEST_WHOLE_BYTES:
            raise ValueError(f"it is larger than {_LARGEST_WHOLE_BYTES >> 20} MiB")
    return b"".join(taken)
