"""What a report on one job is made of. Text, Markdown and HTML each draw these blocks in their own way."""

from collections.abc import Sequence
from enum import IntEnum, auto
from typing import NamedTuple

from stallscope.analyzer.result import Evidence


class Priority(IntEnum):
    """The default terminal report leaves out blocks from the last of these upwards, until it fits on one screen."""

    ALWAYS = auto()
    HIGH = auto()
    LOW = auto()
    VERBOSE = auto()  # never in the default terminal report


class Fact(NamedTuple):
    label: str
    text: str
    priority: Priority = Priority.VERBOSE
    rank: int | None = None  # that it links to


class Quote(NamedTuple):
    evidence: Evidence
    priority: Priority = Priority.VERBOSE


class Listing(NamedTuple):
    """Lines of the user's code, as rustc shows them."""

    file: str
    rows: Sequence[str]
    priority: Priority = Priority.ALWAYS
    marked_rows: Sequence[str] = ()  # the same, with only the lines that have a note


class Step(NamedTuple):
    text: str
    priority: Priority = Priority.ALWAYS
    is_trusted: bool = True  # what stands between its backticks may be offered as a command to copy


class Item(NamedTuple):
    """A sentence in a list, with the lines that it rests on."""

    text: str
    label: str = ""
    evidence: Sequence[Evidence] = ()
    priority: Priority = Priority.VERBOSE


class Note(NamedTuple):
    text: str
    priority: Priority = Priority.VERBOSE
    is_warning: bool = False


Block = Fact | Quote | Listing | Step | Item | Note


class Section(NamedTuple):
    title: str
    blocks: Sequence[Block]


class Report(NamedTuple):
    headline: str
    label: str  # the cause's id, its kind and the confidence
    tone: str  # `good`, `warn` or `bad`
    summary: str
    has_code: bool  # between the summary's backticks
    facts: Sequence[Fact]
    answer: Sequence[Section]
    details: Sequence[Section]
    notes: Sequence[Note]  # on the input
