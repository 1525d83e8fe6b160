"""Read files into tables: cut them into pieces, parse the pieces on threads, and merge the results in order."""

import os
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain

import polars as pl

from stallscope.parsers import activity, irrelevant, log, pieces, schema
from stallscope.parsers.batches import Batch, can_be_batched
from stallscope.parsers.log import SievedPiece
from stallscope.parsers.messages import MessagePattern
from stallscope.parsers.pieces import Piece
from stallscope.parsers.pytorch import flight_recorder
from stallscope.parsers.schema import Tables
from stallscope.parsers.smi import columns
from stallscope.parsers.sources import Source
from stallscope.parsers.text import decoding
from stallscope.parsers.text.style import Style, detect_style
from stallscope.parsers.timeline import events, spans
from stallscope.parsers.timeline.spans import PairedPiece

_MAX_THREADS = 8
_MERGE_EVERY = 16


@dataclass(frozen=True)
class ReadOptions:
    messages: Sequence[MessagePattern]
    keep_raw: bool = False  # also give every line and every timeline event
    piece_bytes: int = pieces.PIECE_BYTES


@dataclass(frozen=True)
class _Parsed:
    file: int
    tables: Tables | None = None
    sieved: SievedPiece | None = None
    paired: PairedPiece | None = None


@dataclass(frozen=True)
class _SmallLog:
    file: int
    data: bytes
    style: Style


_Task = Callable[[], _Parsed]


def read_tables(sources: Iterable[Source], options: ReadOptions, first_file: int = 0) -> Iterator[Tables]:
    """Rows for any of the tables, a batch at a time."""
    sieve = log.sieve_pattern(options.messages)
    work = (each for file, source in enumerate(sources, first_file) for each in _work(file, source, sieve, options))
    tasks = _batched(work, sieve, options)
    logs = _Notable()
    names: dict[int, str] = {}
    timelines: dict[int, list[PairedPiece]] = defaultdict(list)
    for parsed in _in_order(tasks):
        if parsed.tables:
            names |= dict(parsed.tables["files"].select("file", "name").iter_rows())
            yield parsed.tables
        if parsed.sieved:
            yield parsed.sieved.tables
            yield logs.add(parsed.file, parsed.sieved)
        if parsed.paired:
            yield parsed.paired.tables
            timelines[parsed.file].append(replace(parsed.paired, tables={}))
    if logs.records:
        notable = pl.concat(logs.records)
        is_event = pl.col("text").str.contains(log.TIMELINE_EVENT, literal=True)
        for pasted in notable.filter(is_event).partition_by("file", maintain_order=True):
            file, data = pasted["file"][0], pasted["text"].str.join("\n").item().encode()
            if file not in timelines and events.is_timeline(data[data.find(b"{") :]):
                paired = spans.pair_piece(file, events.parse_events(data), options.keep_raw)
                yield paired.tables
                timelines[file].append(paired)
        yield log.parse_notable(
            notable, activity.merge(pl.concat(chain(*logs.marks.values()))), options.messages, names
        )
    yield from map(spans.finish, timelines.values())


def _in_order(tasks: Iterator[_Task]) -> Iterator[_Parsed]:
    """Only a few pieces are in memory at once."""
    threads = min(os.cpu_count() or 1, _MAX_THREADS)
    with ThreadPoolExecutor(threads) as pool:
        running: deque[Future[_Parsed]] = deque()
        for task in tasks:
            running.append(pool.submit(task))
            if len(running) > threads:
                yield running.popleft().result()
        yield from (future.result() for future in running)


def _batched(work: Iterator[_Task | _SmallLog | Tables], sieve: str, options: ReadOptions) -> Iterator[_Task]:
    """Tables stay in file order: a batch ends before anything that follows its files."""
    batch: Batch | None = None
    waiting: dict[str, list[pl.DataFrame]] = defaultdict(list)

    def flush() -> Iterator[_Task]:
        if batch:
            yield partial(_parse_log, batch.piece(), batch.style, sieve, options.keep_raw)
        if waiting:
            yield partial(_Parsed, 0, {name: pl.concat(frames, rechunk=True) for name, frames in waiting.items()})
            waiting.clear()

    for each in work:
        if isinstance(each, dict):
            for name, frame in each.items():
                waiting[name].append(frame)
            if batch is None:
                yield from flush()
            continue
        if batch and not (isinstance(each, _SmallLog) and batch.fits(each.style) and batch.size < options.piece_bytes):
            yield from flush()
            batch = None
        if isinstance(each, _SmallLog):
            batch = batch or Batch(replace(each.style, rank=None))
            batch.add(each.file, each.data, each.style.rank)
        else:
            yield each
    yield from flush()


def _work(file: int, source: Source, sieve: str, options: ReadOptions) -> Iterator[_Task | _SmallLog | Tables]:
    problems = [source.error] if source.error else []
    readable, dump = False, Tables()
    if source.stream:
        head, blocks = decoding.read_blocks(source.stream, options.piece_bytes, problems.append)
        if flight_recorder.is_dump(head):
            try:
                readable, dump = True, flight_recorder.parse(file, source.name, blocks)
            except ValueError as error:
                problems.append(f"a Flight Recorder dump that was not used: {error}")
        elif flight_recorder.is_pickle(head):
            problems.append("a pickle, but not a Flight Recorder dump; it was not loaded")
        elif reason := irrelevant.why_skipped(head):
            problems.append(reason)
        elif events.is_timeline(head):
            readable = True
            for piece in pieces.timeline_pieces(file, blocks, options.piece_bytes):
                yield partial(_parse_timeline, piece, sieve, options.keep_raw)
        elif events.is_foreign_trace(head):
            problems.append("a Chrome trace, but not a Horovod timeline")
        elif head.strip() and decoding.is_text(head):
            readable, style = True, detect_style(source.name, head)
            for piece in pieces.log_pieces(file, blocks, options.piece_bytes):
                if (
                    len(piece.data) == len(head)
                    and piece.first_line == 1
                    and piece.is_last
                    and can_be_batched(head, style)
                ):
                    yield _SmallLog(file, head, style)
                else:
                    yield partial(_parse_log, piece, style, sieve, options.keep_raw)
        elif head.strip():
            problems.append("not a text file")
    tables = {
        "files": schema.from_rows("files", [{"file": file, "name": source.name, "readable": readable}]),
        "problems": schema.from_rows("problems", ({"file": file, "problem": problem} for problem in problems)),
    }
    yield tables | dump


def _parse_log(piece: Piece, style: Style, sieve: str, keep_raw: bool) -> _Parsed:
    return _Parsed(piece.file, sieved=log.sieve_piece(piece, style, sieve, keep_raw))


def _parse_timeline(piece: Piece, sieve: str, keep_raw: bool) -> _Parsed:
    parsed = events.parse_events(piece.data)
    sieved = log.sieve_piece(piece, Style(), sieve, keep_raw) if parsed.has_stray_text else None
    return _Parsed(piece.file, sieved=sieved, paired=spans.pair_piece(piece.file, parsed, keep_raw))


class _Notable:
    """What the sieve let through, over all pieces."""

    def __init__(self) -> None:
        self.records: list[pl.DataFrame] = []
        self.marks: dict[int, list[pl.DataFrame]] = defaultdict(list)
        self._files_with_header: set[int] = set()

    def add(self, file: int, piece: SievedPiece) -> Tables:
        own = self.marks[file]
        own.append(piece.marks)
        if len(own) > _MERGE_EVERY:
            own[:] = [activity.merge(pl.concat(own))]
        if file in self._files_with_header or piece.notable.is_empty():
            self.records.append(piece.notable)
            return {}
        # Rows of figures mean something only below an nvidia-smi header, and other programs print millions.
        text = pl.col("text")
        below_header = text.str.contains(f"^(?:{columns.HEADER})").cum_max().over("file")
        marked = piece.notable.with_columns(below=below_header, row=text.str.contains(f"^(?:{columns.ROW})"))
        if marked["below"].any():
            self._files_with_header.add(file)
        is_orphan = marked["row"] & ~marked["below"]
        self.records.append(piece.notable.filter(~is_orphan))
        orphans = piece.notable.filter(is_orphan).filter(text.str.contains(columns.HEADERLESS_ROW))
        firsts = orphans.unique("file", keep="first", maintain_order=True)
        return {"problems": schema.conform("problems", firsts.with_columns(problem=pl.lit(columns.NO_HEADER)))}
