"""Find the training steps. A timeline does not mark them, but most tensors are reduced once in each."""

from functools import cached_property

import polars as pl
from msgspec import Struct

from stallscope.analyzer.timing import intervals

_FEWEST_STEPS = 3
_WARM_UP_SLOWDOWN = 2
_MOST_WARM_UP_STEPS = 10


class Steps(Struct, frozen=True, dict=True):
    ends: pl.Series  # of every step; a step begins where the one before it ends
    warm_up: int  # how many of the first are left out of all figures

    @property
    def begin(self) -> int:
        return int(self.ends[self.warm_up - 1])

    @property
    def end(self) -> int:
        return int(self.ends[-1])

    @cached_property
    def lengths(self) -> pl.Series:
        return self.ends.diff().slice(self.warm_up)

    def number_of(self, ts: pl.Expr) -> pl.Expr:
        """From 0, warm-up included."""
        return pl.lit(self.ends).search_sorted(ts, side="left")


def find_steps(negotiations: pl.DataFrame, operations: pl.DataFrame) -> Steps | None:
    """Both have `tensor`, `begin` and `end`, and only spans that ended."""
    uses = operations["tensor"].value_counts().filter(pl.col("count") >= _FEWEST_STEPS)
    counts = uses["count"]
    if counts.is_empty():
        # Unnamed tensors never recur; then each burst of negotiations is taken for a step.
        unnamed = operations.height >= 10 * _FEWEST_STEPS and negotiations["is_allreduce"].sum() > operations.height / 2
        ends = intervals.numbered(negotiations).group_by("group").agg(pl.col("end").max())["end"].sort()
        return _with_warm_up(ends) if unnamed else None
    # A file that was cut in mid-step has some tensors once more than others.
    usual = max(counts.unique(), key=lambda count: (counts.is_between(count, count + 1).sum(), count))
    in_each_step = pl.col("tensor").is_in(uses.filter(counts.is_between(usual, usual + 1))["tensor"].implode())
    last_ends = pl.concat(_last_ends(share.filter(in_each_step)) for share in intervals.in_shares(operations, "tensor"))
    return _with_warm_up(last_ends.filter(pl.col("nth") < usual).group_by("nth").max()["end"].sort())


def _last_ends(operations: pl.DataFrame) -> pl.DataFrame:
    """Of the tensors' first uses, of their second, and so on."""
    numbered = operations.sort("tensor", "begin").with_columns(nth=pl.int_range(pl.len()).over("tensor"))
    return numbered.group_by("nth").agg(pl.col("end").max())


def _with_warm_up(ends: pl.Series) -> Steps | None:
    if len(ends) < _FEWEST_STEPS:
        return None
    slow = _WARM_UP_SLOWDOWN * ends.to_frame().select(pl.col("end").diff().median()).item()
    warm_up = 1
    while warm_up < min(_MOST_WARM_UP_STEPS, len(ends) // 4) and ends[warm_up] - ends[warm_up - 1] > slow:
        warm_up += 1
    return Steps(ends, warm_up)
