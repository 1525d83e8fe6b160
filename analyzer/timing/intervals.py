"""Overlapping time intervals. Fused tensors each have a copy of one span, so sums would count it many times."""

from collections.abc import Iterator

import polars as pl

WINDOWS_AT_ONCE = 2  # on threads; each takes its own memory
_ROWS_AT_ONCE = 400_000
# What each adds to the union of those that begin before it.
NEWLY_COVERED = (pl.col("end") - pl.max_horizontal("begin", pl.col("end").cum_max().shift(1))).clip(lower_bound=0)


def numbered(intervals: pl.DataFrame) -> pl.DataFrame:
    """Sorted by `begin`, with one `group` number for all that overlap or touch."""
    starts_anew = (pl.col("begin") > pl.col("end").cum_max().shift(1)).fill_null(True)
    return intervals.sort("begin").with_columns(group=starts_anew.cum_sum())


def windows(intervals: pl.DataFrame, rows: int) -> Iterator[pl.DataFrame]:
    """About that many at a time, in order, and cut only where none overlap."""
    groups, start = numbered(intervals), 0
    while (stop := start + rows) < groups.height:
        stop = groups["group"].search_sorted(groups["group"][stop], side="right")
        yield groups[start:stop].drop("group")
        start = stop
    yield groups[start:].drop("group")


def covered(intervals: pl.DataFrame) -> int:
    """The length of their union. They are sorted by `begin`."""
    return int(intervals.select(NEWLY_COVERED.sum()).item())


def in_shares(rows: pl.DataFrame, key: str) -> Iterator[pl.DataFrame]:
    """Rows with one `key` stay together. Grouping millions at once takes several times their memory."""
    count = rows.height // _ROWS_AT_ONCE + 1
    return (rows.filter(pl.col(key) % count == share) for share in range(count))
