"""Page through a kept run's lines. A search reads a few pieces at a time, and stops when its page is full."""

import os
import re
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from stallscope.analyzer.catalogue.regexes import why_invalid
from stallscope.analyzer.explore.model import LogIndex
from stallscope.analyzer.printed.severity import LINE_KEY, SEVERITIES, Severities, Severity
from stallscope.analyzer.result import RankPlace
from stallscope.analyzer.runs.store import Run
from stallscope.parsers.errors import InputError
from stallscope.parsers.lines import patterns

Position = tuple[int, int]  # file and line

LONGEST_LINE = 1500
_MOST_PIECES_AT_ONCE = 8
_PROCESS = re.compile(rf"({patterns.HOST}):([0-9]+)(?::[0-9]+ \[|[\]:])")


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


class Logs:
    def __init__(self, run: Run, places: Sequence[RankPlace], index: LogIndex) -> None:
        self._run, self._places, self._tags_are_ranks = run, places, index.tags_are_ranks
        self._severities = Severities(run)
        pieces = zip(index.pieces, run.pieces("lines"), strict=True)
        self._pieces = [(known, rows) for known, rows in pieces if known.last_key]
        sharing = Counter((place.host, place.pid) for place in places)  # as in containers
        self._rank_of = {(p.host, p.pid): p.rank for p in places if sharing[p.host, p.pid] == 1}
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
        deadline, matches = time.monotonic() + seconds, self._predicate(wanted)
        low, high = (0, 2**64 - 1) if wanted.file is None else (wanted.file << 32, (wanted.file + 1 << 32) - 1)
        if start:
            low, high = (low, min(high, _key(start))) if backwards else (max(low, _key(start)), high)
        pieces = [
            (known, rows)
            for known, rows in self._pieces[:: -1 if backwards else 1]
            if known.first_key <= high and known.last_key >= low and known.worst >= SEVERITIES.index(wanted.severity)
        ]
        keys: list[int] = []
        at_once = min(2 * (os.cpu_count() or 1), _MOST_PIECES_AT_ONCE)
        while pieces and len(keys) <= count:
            batch, pieces = pieces[:at_once], pieces[at_once:]
            queries = (piece.filter(LINE_KEY.is_between(low, high), matches).select(key=LINE_KEY) for _, piece in batch)
            for found in pl.collect_all(queries):
                keys += (found["key"].reverse() if backwards else found["key"]).head(count + 1).to_list()
            if pieces and len(keys) <= count and time.monotonic() > deadline:
                resume = divmod(pieces[0][0].last_key if backwards else pieces[0][0].first_key, 2**32)
                return LogPage(self._read(keys, context), resume, is_paused=True)
        return LogPage(self._read(keys[:count], context), divmod(keys[count], 2**32) if keys[count:] else None)

    def around(self, position: Position, context: int, longest: int = LONGEST_LINE) -> tuple[LogLine, ...]:
        return self._read([_key(position)], context, longest)

    def _read(self, keys: list[int], context: int, longest: int = LONGEST_LINE) -> tuple[LogLine, ...]:
        wanted = sorted({near for key in keys for near in range(max(0, key - context), key + context + 1)})
        pieces = [rows for known, rows in self._pieces if any(known.first_key <= k <= known.last_key for k in wanted)]
        if not pieces:
            return ()
        rows = pl.concat(pieces).filter(LINE_KEY.is_in(pl.Series(wanted, dtype=pl.UInt64).implode())).collect()
        text = pl.col("text").str.replace_all(patterns.ESCAPES, "")
        shown = rows.select(
            "file",
            "line",
            "rank",
            level=self._severities.level,
            text=text.str.head(longest),
            cut=(text.str.len_chars().cast(pl.Int64) - longest).clip(0),
        )
        found = set(keys)
        return tuple(
            LogLine(file, line, self._printer(tag, text), SEVERITIES[level], text, cut, _key((file, line)) in found)
            for file, line, tag, level, text, cut in shown.iter_rows()
        )

    def _printer(self, tag: int | None, text: str) -> int | None:
        if tag is not None and self._tags_are_ranks:
            return tag
        process = _PROCESS.search(text, endpos=200)
        return self._rank_of.get((process[1], int(process[2]))) if process else None

    def _predicate(self, wanted: LogFilter) -> pl.Expr:
        text, tag = pl.col("text"), pl.col("rank") if self._tags_are_ranks else pl.lit(None, pl.Int32)
        conditions = [pl.lit(True)]
        if wanted.rank is not None:
            own = [f"{host}:{pid}" for (host, pid), rank in self._rank_of.items() if rank == wanted.rank and pid]
            untagged = tag.is_null() & text.str.contains(_whole_word(own[0])) if own else pl.lit(False)
            conditions.append(tag.eq_missing(wanted.rank) | untagged)
        if wanted.host:
            ranks = [place.rank for place in self._places if place.host == wanted.host]
            files = [file for file, name in self.files.items() if re.search(_whole_word(wanted.host), name)]
            named = tag.is_null() & text.str.contains(_whole_word(wanted.host))
            conditions.append(tag.is_in(ranks).fill_null(False) | pl.col("file").is_in(files) | named)
        if wanted.severity != "info":
            conditions.append(self._severities.at_least(wanted.severity))
        if wanted.text:
            conditions.append(text.str.contains(_checked(wanted.text) if wanted.is_regex else _any_case(wanted.text)))
        return pl.all_horizontal(conditions)


def _key(position: Position) -> int:
    return (position[0] << 32) + position[1]


def _whole_word(text: str) -> str:
    return f"(?:^|[^A-Za-z0-9]){pl.escape_regex(text)}(?:[^A-Za-z0-9]|$)"


def _any_case(text: str) -> str:
    return f"(?i){pl.escape_regex(text)}"


def _checked(pattern: str) -> str:
    if reason := why_invalid(pattern, otherwise=pattern):
        raise InputError(f"not a regular expression: {reason}")
    return pattern
