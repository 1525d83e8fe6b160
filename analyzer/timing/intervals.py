"""Overlapping time intervals. Fused tensors each have a copy of one span, so sums would count it many times."""

import polars as pl


def numbered(intervals: pl.DataFrame) -> pl.DataFrame:
    """Sorted by `begin`, with one `group` number for all that overlap or touch."""
    starts_anew = (pl.col("begin") > pl.col("end").cum_max().shift(1)).fill_null(True)
    return intervals.sort("begin").with_columns(group=starts_anew.cum_sum())


def covered(intervals: pl.DataFrame) -> int:
    """The length of their union."""
    reached = pl.col("end").cum_max().shift(1)
    fresh = pl.col("end") - pl.max_horizontal("begin", reached)
    return int(intervals.sort("begin").select(fresh.clip(lower_bound=0).sum()).item())
