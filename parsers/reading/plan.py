"""Tell each file's kind, and turn it into tasks."""

import time
from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Sequence
from enum import IntEnum, auto
from functools import cached_property, partial
from typing import TYPE_CHECKING, NamedTuple

import polars as pl
from msgspec import Struct

from stallscope.parsers import schema
from stallscope.parsers.formats import python_source, table
from stallscope.parsers.formats.messages import MessagePattern
from stallscope.parsers.formats.retelling import RetoldLog
from stallscope.parsers.formats.table import InPieces, InTasks, Retold, Skipped, Whole
from stallscope.parsers.intake import decoding, pieces
from stallscope.parsers.intake.sources import Source
from stallscope.parsers.lines.batches import SmallLog
from stallscope.parsers.lines.style import detect_styles
from stallscope.parsers.reading import dump_batches, log, rank_limit
from stallscope.parsers.reading.dump_batches import DumpFile
from stallscope.parsers.reading.log import Wanted
from stallscope.parsers.reading.tasks import Parsed, Parser
from stallscope.parsers.reading.workers import Workers
from stallscope.parsers.schema import Tables

if TYPE_CHECKING:
    from stallscope.parsers.reading.large_logs import LargeLogs

_Work = Callable[[], Parsed] | Parsed | DumpFile
_BYTES_IN_A_BATCH = 8 << 20  # of small logs, whose records take several times as much
_LARGEST_FOR_EVERY_LINE = 4 << 20  # in a batch
_PREFILTERED_IN_A_BATCH, _ON_DISK_IN_A_BATCH = 2, 8  # times as many bytes


class ReadMode(IntEnum):
    """How much a reading gives. Each mode gives all that those before it do."""

    DIAGNOSIS = auto()  # what a diagnosis needs
    CALLS = auto()  # all of NCCL's COLL lines, and not only those that the prefilter lets through
    ROWS = auto()  # the rows that a diagnosis would pass over
    LINES = auto()  # every line and every timeline event


class ReadOptions(Struct, frozen=True):
    messages: Sequence[MessagePattern]
    mode: ReadMode = ReadMode.DIAGNOSIS
    on_prefiltered: Callable[[], None] = lambda: None  # some lines of a log are not read
    known_logs: Collection[str] = ()  # the names of files that are logs even if they look like notes or settings
    job_of_file: Sequence[int] = ()  # if they are of several jobs, of which none may bear on another
    piece_bytes: int = pieces.PIECE_BYTES
    whole_bytes: int = 16 << 20  # the largest log that is read whole
    window_bytes: int = 256 << 10  # read at each end of a larger one
    # Where each rank has a log, those windows would be the whole input. Once they have taken this much, they shrink.
    bytes_in_wide_windows: int = 16 << 20
    narrow_window_bytes: int = 32 << 10


class _Limits(NamedTuple):
    """In bytes."""

    window: int
    read_whole: int  # the largest such log
    batched: int  # the largest log that is parsed together with others


class Plan:
    def __init__(self, options: ReadOptions, workers: Workers) -> None:
        of_every_line = Wanted.COLLECTIVES if options.mode >= ReadMode.CALLS else Wanted(0)
        of_every_line |= Wanted.LINES if options.mode is ReadMode.LINES else Wanted(0)
        self.prefilter = log.Prefilter.of(options.messages, options.mode >= ReadMode.ROWS)
        self._parser = Parser(self.prefilter, of_every_line, workers.shared_folder)
        self._options, self._size, self._workers = options, options.piece_bytes, workers
        self.names: dict[int, str] = {}
        self.places: dict[int, pl.DataFrame] = {}  # of the retold files
        self._readable: set[int] = set()
        self._problems: list[tuple[int, str, bool]] = []
        self._set_aside: list[SmallLog] = []
        self._bytes_read_whole, self._room_for_source = 0, python_source.MOST_BYTES

    def files(self) -> Tables:
        files = ({"file": file, "name": name, "readable": file in self._readable} for file, name in self.names.items())
        problems = ({"file": file, "problem": problem, "lost": is_lost} for file, problem, is_lost in self._problems)
        return {"files": schema.from_rows("files", files), "problems": schema.from_rows("problems", problems)}

    def refuse(self, file: int, problem: str) -> None:
        """Mark a file whose task found that none of it can be used."""
        self._readable.discard(file)
        self._problems.append((file, problem, True))

    def work(self, sources: Iterable[Source], first_file: int) -> Iterator[_Work]:
        """Tables stay in file order: a batch of small logs ends before anything that follows its files."""
        batch: list[SmallLog] = []
        size = 0
        for file, source in enumerate(sources, first_file):
            for each in self._of_file(file, source):
                if batch and (not isinstance(each, SmallLog) or size >= min(self._size, _BYTES_IN_A_BATCH)):
                    yield partial(self._parser.small_logs, batch)
                    batch, size = [], 0
                if isinstance(each, SmallLog):
                    batch.append(each)
                    size += self._bytes_in_a_batch(each)
                else:
                    yield each
        # Someone who gives only a page of notes means the log that is pasted into it.
        if not (self._readable or first_file or self._options.job_of_file) and len(self._set_aside) == 1:
            batch = self._set_aside
            self._readable.add(batch[0].file)
            self._problems = [problem for problem in self._problems if problem[0] != batch[0].file or problem[2]]
        if batch:
            yield partial(self._parser.small_logs, batch)

    def _bytes_in_a_batch(self, small: SmallLog) -> int:
        if not small.is_prefiltered or self._parser.of_every_line:
            return small.size
        return small.size // (_PREFILTERED_IN_A_BATCH if isinstance(small.content, bytes) else _ON_DISK_IN_A_BATCH)

    def _of_file(self, file: int, source: Source) -> Iterator[_Work | SmallLog]:
        self.names[file] = source.name
        if source.error:
            self._problems.append((file, source.error, source.is_lost))
        if source.stream and (yield from self._of_content(file, source)):
            self._readable.add(file)

    def _of_content(self, file: int, source: Source) -> Generator[_Work | SmallLog, None, bool]:
        """Returns whether any of it can be used."""

        def complain(problem: str, is_lost: bool = True) -> None:
            self._problems.append((file, problem, is_lost))

        assert source.stream is not None
        text = decoding.decode(source.stream, complain)
        kind, reading = table.recognise(source.name, text.head)
        if isinstance(reading, Skipped) and reading.unless_alone and source.name in self._options.known_logs:
            reading = InPieces.LOG
        try:
            match reading:
                case Skipped(reason, unless_alone):
                    if reason:
                        complain(reason.format(kind), is_lost=False)
                    if python_source.is_source(source.name) and text.is_all_head and self._room_for_source > 0:
                        self._room_for_source -= len(text.head)
                        yield Parsed(python_source.parse(file, source.name, text.head))
                    if unless_alone and text.is_all_head and len(self._set_aside) < 2:
                        self._set_aside.append(SmallLog(file, source.name, text.head))
                    return False
                case Whole(parse):
                    data = table.whole(text.blocks)
                    # `work` must know at its end whether any file is readable, so the first cannot wait.
                    if self._readable and dump_batches.accepts(parse, data):
                        yield DumpFile(file, source.name, data)
                    else:
                        yield Parsed(rank_limit.applied(parse(file, source.name, data)))
                    return True
                case InTasks(cut):
                    yield from (partial(self._parser.task, task) for task in cut(file, source.name, text.blocks))
                    return True
                case Retold(retell):
                    original = table.whole(text.blocks)
                    retold = RetoldLog.of(file, source.name, original, retell(original))
                    self.places[file] = retold.places
                    yield retold
                    return True
        except ValueError as error:
            complain(table.not_used(kind, str(error)))
            return False
        limits = self._limits()
        read: pieces.OnDisk | pieces.Streamed = pieces.Streamed(text.blocks)
        if (
            source.path
            and text.is_verbatim
            and not (text.is_all_head and len(text.head) <= limits.read_whole)
            and (size := source.path.stat().st_size) > max(limits.read_whole, len(text.head))
        ):
            read = pieces.OnDisk(source.path.absolute(), size)
        on_reached = _Progress(source, len(text.head)) if isinstance(read, pieces.OnDisk) else lambda offset: None
        if reading is InPieces.TIMELINE:
            yield from self._of_timeline(file, read, on_reached)
        elif read(limits.batched, 1):
            yield from self._of_large_log(file, source.name, text.head, limits, read, on_reached)
        else:
            is_read_once = not self._parser.of_every_line
            content = read if is_read_once and isinstance(read, pieces.OnDisk) else read(0, limits.batched)
            on_reached(size := len(content) if isinstance(content, bytes) else content.size)
            self._bytes_read_whole += size
            if is_prefiltered := size > limits.read_whole:
                self._options.on_prefiltered()
            yield SmallLog(file, source.name, content, window=limits.window, is_prefiltered=is_prefiltered)
        return True

    def _limits(self) -> _Limits:
        """For the next log."""
        options = self._options
        if self._bytes_read_whole < options.bytes_in_wide_windows or options.job_of_file:
            whole = min(options.whole_bytes, self._size)
            return _Limits(options.window_bytes, whole, whole)
        window = options.narrow_window_bytes
        batched = min(self._size, _LARGEST_FOR_EVERY_LINE) if self._parser.of_every_line else self._size
        return _Limits(window, min(4 * window, batched), batched)

    def _of_large_log(
        self,
        file: int,
        name: str,
        head: bytes,
        limits: _Limits,
        read: pieces.OnDisk | pieces.Streamed,
        on_reached: Callable[[int], None],
    ) -> Iterator[_Work]:
        self._options.on_prefiltered()
        self._bytes_read_whole += limits.read_whole
        (style,) = detect_styles([(name, head)])
        window = log.window_for(head, style, limits.window)
        yield from self._large_logs.work(file, read, style, window, on_reached)

    @cached_property
    def _large_logs(self) -> "LargeLogs":
        from stallscope.parsers.reading.large_logs import LargeLogs

        return LargeLogs(self._parser, self._size)

    def _of_timeline(
        self, file: int, read: pieces.OnDisk | pieces.Streamed, on_reached: Callable[[int], None]
    ) -> Iterator[_Work]:
        line, earlier, began = 1, list[range](), time.time_ns()
        for extent in pieces.extents(read, self._size, pieces.OBJECT_END):
            if isinstance(read, pieces.Streamed):
                yield partial(self._parser.timeline, pieces.load(read, extent, file, line, has_margins=False))
                line += pieces.line_breaks(read, extent)
                read.release(extent)
                continue
            on_reached(min(extent.stop, read.size))
            load = partial(pieces.load, read, extent, file, 1, has_margins=False)
            yield partial(self._parser.timeline, load, partial(pieces.lines_in, read, tuple(earlier), began))
            earlier.append(extent)


class _Progress(Struct):
    """Of a file that is read by its path, and so not through its source's stream."""

    source: Source
    offset: int

    def __call__(self, offset: int) -> None:
        if offset > self.offset:
            self.source.on_skipped(offset - self.offset)
            self.offset = offset
