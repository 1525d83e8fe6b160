"""Read files into tables: cut them into pieces, have workers parse the pieces, and merge the results in order."""

import re
from collections import defaultdict
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import polars as pl

from stallscope.parsers import schema
from stallscope.parsers.formats import retelling, table
from stallscope.parsers.formats.messages import MessagePattern
from stallscope.parsers.formats.retelling import RetoldLog
from stallscope.parsers.formats.table import InPieces, InTasks, Retold, Skipped, Whole
from stallscope.parsers.formats.timeline import PairedPiece, is_timeline
from stallscope.parsers.intake import decoding, pieces
from stallscope.parsers.intake.pieces import Piece
from stallscope.parsers.intake.sources import Source
from stallscope.parsers.lines.batches import SmallLog
from stallscope.parsers.lines.style import detect_styles
from stallscope.parsers.reading import log, rank_limit
from stallscope.parsers.reading.notable import Notable
from stallscope.parsers.reading.parts import Part
from stallscope.parsers.reading.tasks import Parsed, Parser
from stallscope.parsers.reading.workers import Workers
from stallscope.parsers.schema import Tables

_Work = Callable[[], Parsed] | Parsed


@dataclass(frozen=True)
class ReadOptions:
    messages: Sequence[MessagePattern]
    keep_raw: bool = False  # also give every line and every timeline event
    piece_bytes: int = pieces.PIECE_BYTES


def read_tables(
    sources: Iterable[Source], options: ReadOptions, workers: Workers, first_file: int = 0
) -> Iterator[Tables | Part]:
    """Rows for any of the tables, a batch at a time."""
    plan, notable = _Plan(options, workers), Notable()
    timelines: dict[int, list[PairedPiece]] = defaultdict(list)
    for parsed in workers.in_order(plan.work(sources, first_file)):
        yield from parsed.parts
        yield parsed.tables
        if parsed.sieved:
            yield notable.add(parsed.sieved)
        if parsed.paired:
            timelines[parsed.paired.file].append(parsed.paired)
    yield plan.files()
    pasted = {}
    if found := notable.all():
        pasted = {file: data for file, data in _pasted_timelines(found.notable) if file not in timelines}
        tables = rank_limit.applied(log.parse_notable(found, options.messages, plan.names))
        yield retelling.citing_originals(tables, plan.places)
    if timelines or pasted:
        from stallscope.parsers.formats.timeline import events, spans  # they load numpy

        for file, data in pasted.items():
            tables, paired = spans.pair_piece(file, events.parse_events(data), options.keep_raw)
            yield rank_limit.applied(tables)
            timelines[file].append(paired)
        yield from map(rank_limit.applied, map(spans.finish, timelines.values()))


def _pasted_timelines(notable: pl.DataFrame) -> Iterator[tuple[int, bytes]]:
    is_event = pl.col("text").str.contains(log.TIMELINE_EVENT, literal=True)
    for pasted in notable.filter(is_event).partition_by("file", maintain_order=True):
        data = pasted["text"].str.join("\n").item().encode()
        if is_timeline(data[data.find(b"{") :]):
            yield pasted["file"][0], data


class _Plan:
    """Tells each file's kind, and turns it into tasks."""

    def __init__(self, options: ReadOptions, workers: Workers) -> None:
        self._parser = Parser(log.Sieve.of(options.messages), options.keep_raw, workers.shared_folder)
        self._size, self._workers = options.piece_bytes, workers
        self.names: dict[int, str] = {}
        self.places: dict[int, pl.DataFrame] = {}  # of the retold files
        self._readable: set[int] = set()
        self._problems: list[tuple[int, str, bool]] = []
        self._set_aside: list[SmallLog] = []

    def files(self) -> Tables:
        files = ({"file": file, "name": name, "readable": file in self._readable} for file, name in self.names.items())
        problems = ({"file": file, "problem": problem, "lost": is_lost} for file, problem, is_lost in self._problems)
        return {"files": schema.from_rows("files", files), "problems": schema.from_rows("problems", problems)}

    def work(self, sources: Iterable[Source], first_file: int) -> Iterator[_Work]:
        """Tables stay in file order: a batch of small logs ends before anything that follows its files."""
        batch: list[SmallLog] = []
        size = 0
        for file, source in enumerate(sources, first_file):
            for each in self._of_file(file, source):
                if batch and (not isinstance(each, SmallLog) or size >= self._size):
                    yield partial(self._parser.small_logs, batch)
                    batch, size = [], 0
                if isinstance(each, SmallLog):
                    batch.append(each)
                    size += len(each.data)
                else:
                    yield each
        # Someone who gives only a page of notes means the log that is pasted into it.
        if not self._readable and not first_file and len(self._set_aside) == 1:
            batch = self._set_aside
            self._readable.add(batch[0].file)
            self._problems = [problem for problem in self._problems if problem[0] != batch[0].file or problem[2]]
        if batch:
            yield partial(self._parser.small_logs, batch)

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
        try:
            match reading:
                case Skipped(reason, unless_alone):
                    if reason:
                        complain(reason.format(kind), is_lost=False)
                    if unless_alone and text.is_all_head and len(self._set_aside) < 2:
                        self._set_aside.append(SmallLog(file, source.name, text.head))
                    return False
                case Whole(parse):
                    yield Parsed(rank_limit.applied(parse(file, source.name, table.whole(text.blocks))))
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
            complain(f"{kind} that was not used: {error}")
            return False
        if reading is InPieces.TIMELINE:
            for piece in self._pieces(file, source, text, pieces.OBJECT_END):
                yield partial(self._parser.piece, piece, None)
        elif text.is_all_head and len(text.head) <= self._size:
            yield SmallLog(file, source.name, text.head)
        else:
            (style,) = detect_styles([(source.name, text.head)])
            for piece in self._pieces(file, source, text, pieces.LINE_END):
                yield partial(self._parser.piece, piece, style)
        return True

    def _pieces(
        self, file: int, source: Source, text: decoding.Decoded, boundary: re.Pattern[bytes]
    ) -> Iterator[Piece | Callable[[], Piece]]:
        has_margins, line = boundary is pieces.LINE_END, 1
        if source.path and text.is_verbatim and not text.is_all_head:
            on_disk = pieces.OnDisk(source.path.absolute(), source.path.stat().st_size)
            extents = list(pieces.extents(on_disk, self._size, boundary))
            counts: Iterator[int] = self._workers.in_order(
                partial(pieces.line_breaks, on_disk, each) for each in extents
            )
            for extent, count in zip(extents, counts, strict=True):
                source.on_skipped(min(extent.stop, on_disk.size) - max(extent.start, len(text.head)))
                for part, breaks in pieces.with_few_lines(on_disk, extent, count) if has_margins else [(extent, count)]:
                    yield partial(pieces.load, on_disk, part, file, line, has_margins)
                    line += breaks
            return
        streamed = pieces.Streamed(text.blocks)
        for extent in pieces.extents(streamed, self._size, boundary):
            count = pieces.line_breaks(streamed, extent)
            for part, breaks in pieces.with_few_lines(streamed, extent, count) if has_margins else [(extent, count)]:
                yield pieces.load(streamed, part, file, line, has_margins)
                line += breaks
            streamed.release(extent)
