"""Where each piece of the lines table begins and ends, and the worst that it can hold."""

from bisect import bisect_left
from collections.abc import Sequence
from functools import partial

import polars as pl

from stallscope.analyzer.diagnosis.judgement import Judged
from stallscope.analyzer.explore import line_owners
from stallscope.analyzer.explore.model import LogIndex, LogPiece
from stallscope.analyzer.records.severity import LINE_KEY, SEVERITIES, Severities
from stallscope.analyzer.runs.store import Run
from stallscope.parsers import schema
from stallscope.parsers.reading import stored_lines


def of_lines(attempts: Sequence[Judged]) -> LogIndex:
    """The text of a large log is not read for it, so any of its pieces can hold an error."""
    run = attempts[-1].output.run
    level, pieces = Severities(run).level, []
    for rows in run.pieces("lines"):
        first, last = rows.select(first=LINE_KEY.min(), last=LINE_KEY.max()).fill_null(0).collect().row(0)
        is_large = first >> 32 in run.unparsed
        worst = len(SEVERITIES) - 1 if is_large else rows.select(level.max().fill_null(0)).collect().item()
        pieces.append(LogPiece(first, last, worst))
    return LogIndex(line_owners.learn(attempts, partial(lines_at, run, pieces)), tuple(pieces))


def lines_at(run: Run, pieces: Sequence[LogPiece], keys: Sequence[int]) -> pl.DataFrame:
    """The lines with these sorted keys, and their ranks. Only the pieces that have one are read."""
    queries = []
    for known, rows in zip(pieces, run.pieces("lines"), strict=True):
        if own := keys[bisect_left(keys, known.first_key) : bisect_left(keys, known.last_key + 1)]:
            queries.append(rows.filter(LINE_KEY.is_in(pl.Series(own, dtype=pl.UInt64).implode())))
    found = pl.concat(queries).collect() if queries else schema.empty("lines")
    return stored_lines.with_ranks(found, run.unparsed)
