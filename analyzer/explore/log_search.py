"""Page through a stored run's lines. A search reads a few pieces at a time, and stops when its page is full."""

import os
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache

import polars as pl

from stallscope.analyzer.catalogue.regexes import why_invalid
from stallscope.analyzer.explore import line_owners, log_index
from stallscope.analyzer.explore.model import LogIndex, LogPiece
from stallscope.analyzer.records.severity import LINE_KEY, SEVERITIES, Severities, Severity
from stallscope.analyzer.result import RankPlace
from stallscope.analyzer.runs.store import Run
from stallscope.parsers.errors import InputError
from stallscope.parsers.lines import patterns
from stallscope.parsers.masking import masked
from stallscope.parsers.reading import stored_lines

Position = tuple[int, int]  # file and line
_Piece = tuple[LogPiece, pl.LazyFrame]

LONGEST_LINE = 1500
_MOST_PIECES_AT_ONCE = 8
_MOST_COUNTS = 32
_LONGEST_SECRET = 500  # that a cut would make unrecognisable
_WITH_ESCAPES = pl.when(pl.col("text").str.contains(r"[\x1b\x00\x{feff}]")).then("text")
_AS_SHOWN = pl.coalesce(_WITH_ESCAPES.str.replace_all(patterns.ESCAPES, ""), "text")


@dataclass(frozen=True)
class LogFilter:
    rank: int | None = None
    host: str | None = None
    file: int | None = None
    severity: Severity = "info"  # or worse
    text: str = ""
    is_regex: bool = False


@dataclass(frozen=True)
class LogLine:
    file: int
    line: int
    rank: int | None
    severity: Severity
    text: str
    characters_cut: int
    is_match: bool  # otherwise context


@dataclass(frozen=True)
class LogPage:
    lines: tuple[LogLine, ...]
    resume: Position | None  # where the search goes on; None if it reached the end
    is_paused: bool = False  # it ran out of time before the page was full


@dataclass(frozen=True)
class Tally:
    total: int
    before: int | None  # None until the pieces before that position are counted
    is_whole: bool


class Logs:
    def __init__(self, run: Run, locations: Sequence[RankPlace], index: LogIndex) -> None:
        self._run, self._locations, self._index, self._severities = run, locations, index, Severities(run)
        pieces = zip(index.pieces, run.pieces("lines"), strict=True)
        self._pieces = [(known, rows) for known, rows in pieces if known.last_key]
        self._counts: Callable[[LogFilter], dict[LogPiece, int]] = lru_cache(_MOST_COUNTS)(lambda _: {})
        self.files: dict[int, str] = dict(run.table("files").filter("readable").select("file", "name").iter_rows())

    def search(
        self,
        wanted: LogFilter,
        start: Position | None,
        *,
        count: int,
        backwards: bool = False,
        context: int = 0,
        seconds: float = float("inf"),
    ) -> LogPage:
        """Up to `count` matches from `start` on, in file order. Raises InputError for a bad regular expression."""
        deadline, (low, high), counts = time.monotonic() + seconds, _range(wanted), self._counts(wanted)
        matching = self._matching(wanted)
        if start:
            low, high = (low, min(high, _key(start))) if backwards else (max(low, _key(start)), high)
        pieces, at_once = self._pieces_for(wanted, low, high)[:: -1 if backwards else 1], _at_once()
        keys: list[int] = []
        while pieces and len(keys) <= count:
            batch, pieces = pieces[:at_once], pieces[at_once:]
            for (known, _), found in zip(batch, matching(batch), strict=True):
                counts[known] = len(found)
                found = found.filter(found.is_between(low, high))
                keys += (found.reverse() if backwards else found).head(count + 1).to_list()
            if pieces and len(keys) <= count and time.monotonic() > deadline:
                resume = divmod(pieces[0][0].last_key if backwards else pieces[0][0].first_key, 2**32)
                return LogPage(self._read(keys, context), resume, is_paused=True)
        return LogPage(self._read(keys[:count], context), divmod(keys[count], 2**32) if keys[count:] else None)

    def tally(self, wanted: LogFilter, position: Position | None, seconds: float = float("inf")) -> Tally:
        """How many lines match, and how many of them before `position`. The next call goes on where time ran out."""
        deadline, (low, high), counts = time.monotonic() + seconds, _range(wanted), self._counts(wanted)
        pieces, matching, key = self._pieces_for(wanted, low, high), self._matching(wanted), _key(position or (0, 0))
        uncounted = [(known, rows) for known, rows in pieces if known not in counts]
        while uncounted:
            batch, uncounted = uncounted[: _at_once()], uncounted[_at_once() :]
            counts |= {known: len(found) for (known, _), found in zip(batch, matching(batch), strict=True)}
            if time.monotonic() > deadline:
                break
        earlier = [(known, rows) for known, rows in pieces if known.first_key < key]
        before = None
        if all(known in counts for known, _ in earlier):
            before = sum(
                counts[known] if known.last_key < key else int((matching([(known, rows)])[0] < key).sum())
                for known, rows in earlier
            )
        return Tally(sum(counts.values()), before, not uncounted)

    def around(self, position: Position, context: int, longest: int = LONGEST_LINE) -> tuple[LogLine, ...]:
        return self._read([_key(position)], context, longest)

    def _read(self, keys: list[int], context: int, longest: int = LONGEST_LINE) -> tuple[LogLine, ...]:
        wanted = sorted({near for key in keys for near in range(max(0, key - context), key + context + 1)})
        if (rows := log_index.lines_at(self._run, self._index.pieces, wanted)).is_empty():
            return ()
        shown = rows.select(
            "file",
            "line",
            rank=line_owners.rank_of_line(self._index.owners),
            level=self._severities.level,
            text=_AS_SHOWN.str.head(longest + _LONGEST_SECRET),
            cut=(_AS_SHOWN.str.len_chars().cast(pl.Int64) - longest).clip(0),
        )
        found, texts = set(keys), masked("\n".join(shown["text"])).split("\n")  # a secret can follow its name's line
        shown = shown.with_columns(text=pl.Series(texts[: shown.height], dtype=pl.String).str.head(longest))
        return tuple(
            LogLine(file, line, rank, SEVERITIES[level], text, cut, _key((file, line)) in found)
            for file, line, rank, level, text, cut in shown.iter_rows()
        )

    def _pieces_for(self, wanted: LogFilter, low: int, high: int) -> list[_Piece]:
        """Without those in which an earlier search for the same, or for its severity alone, found nothing."""
        earlier = self._counts(wanted), self._counts(LogFilter(severity=wanted.severity))
        return [
            (known, rows)
            for known, rows in self._pieces
            if known.first_key <= high and known.last_key >= low and known.worst >= SEVERITIES.index(wanted.severity)
            if all(counts.get(known) != 0 for counts in earlier)
        ]

    def _matching(self, wanted: LogFilter) -> Callable[[Sequence[_Piece]], list[pl.Series]]:
        """A function that gives the keys of each piece's matches."""
        in_range, by_text, (by_owner, could_be) = (
            LINE_KEY.is_between(*_range(wanted)),
            self._by_text(wanted),
            self._by_owner(wanted),
        )
        unparsed = self._run.unparsed

        def at_once(pieces: Sequence[_Piece]) -> list[pl.Series]:
            # In a `select`, unlike in a `filter`, the parts that a condition repeats are worked out once.
            keys = LINE_KEY.filter(pl.all_horizontal(*by_owner, *by_text))
            return [found.to_series() for found in pl.collect_all(r.filter(in_range).select(keys) for _, r in pieces)]

        def with_ranks_first(pieces: Sequence[_Piece]) -> list[pl.Series]:
            """Only the lines that can match are parsed."""
            may_match = ~pl.col("file").is_in(list(unparsed)) | could_be
            queries = (rows.filter(in_range, may_match).filter(*by_text) for _, rows in pieces)
            lines = pl.concat(pl.collect_all(rows.with_columns(piece=nth) for nth, rows in enumerate(queries)))
            found = stored_lines.with_ranks(lines, unparsed).select(
                pl.col("piece"), key=LINE_KEY, is_match=pl.all_horizontal(by_owner)
            )
            return [found.filter("is_match", piece=nth)["key"] for nth in range(len(pieces))]

        return with_ranks_first if by_owner and unparsed else at_once

    def _by_owner(self, wanted: LogFilter) -> tuple[list[pl.Expr], pl.Expr]:
        """The conditions on rank and host, and a looser one for lines that have no ranks yet."""
        conditions, could_be, owners = [], pl.lit(True), self._index.owners
        if wanted.host:
            ranks = [location.rank for location in self._locations if location.host == wanted.host]
            conditions.append(line_owners.is_of_host(owners, wanted.host, ranks))
            could_be = line_owners.could_be_of(owners, ranks, wanted.host, self._run.unparsed)
        if wanted.rank is not None:
            conditions.append(line_owners.is_of_rank(owners, wanted.rank))
            could_be = line_owners.could_be_of(owners, [wanted.rank], None, self._run.unparsed)
        return conditions, could_be

    def _by_text(self, wanted: LogFilter) -> list[pl.Expr]:
        conditions = [pl.col("line").is_not_null()]
        if wanted.severity != "info":
            conditions.append(self._severities.at_least(wanted.severity))
        if wanted.text:
            pattern = _checked(wanted.text) if wanted.is_regex else _any_case(wanted.text)
            conditions.append(_AS_SHOWN.str.contains(pattern))
        return conditions


def _at_once() -> int:
    return min(2 * (os.cpu_count() or 1), _MOST_PIECES_AT_ONCE)


def _range(wanted: LogFilter) -> tuple[int, int]:
    return (0, 2**64 - 1) if wanted.file is None else (wanted.file << 32, (wanted.file + 1 << 32) - 1)


def _key(position: Position) -> int:
    return (position[0] << 32) + position[1]


def _any_case(text: str) -> str:
    return f"(?i){pl.escape_regex(text)}"


def _checked(pattern: str) -> str:
    if reason := why_invalid(pattern, otherwise=pattern):
        raise InputError(f"not a regular expression: {reason}")
    return pattern
