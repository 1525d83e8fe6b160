"""Charge each wait to the ranks that caused it.

Counting who is last misleads: within a cycle the coordinator takes ranks in ascending order, so the highest is
always last. A rank costs only the time by which it trails the next-latest rank or group.
"""

import polars as pl
from msgspec import Struct

from stallscope.analyzer.timing import intervals
from stallscope.analyzer.timing.steps import Steps
from stallscope.parsers.reading.workers import threads

# Ticks are a whole number of cycles apart, give or take. This tells two cycles from one.
CYCLES_THAT_COUNT = 1.5
_TICKS_AT_ONCE = 300_000
_LAG_DIGITS = 3
_NEGOTIATION = ["tensor", "begin"]


class Arrivals(Struct, frozen=True):
    late: pl.DataFrame  # `rank`, `cost`, `end` and `tensor`
    lags_ms: dict[int, float]  # how far each rank's tick is behind the first, at the median
    cached: pl.DataFrame  # the negotiations that have no ticks


def arrivals(negotiations: pl.DataFrame, ticks: pl.LazyFrame, size: int, cycle_us: float) -> Arrivals:
    """A few rounds at a time, since all the ticks may not fit into memory."""
    from stallscope.analyzer.timing.ticks import Ticks  # it loads numpy

    def of_window(window: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame, pl.DataFrame]:
        own = ticks.filter(pl.col("begin").is_between(window["begin"].min(), window["begin"].max()))
        ticked = Ticks(own.select(*_NEGOTIATION, "rank", "ts").collect())
        keyed = window.unique(_NEGOTIATION, keep="first", maintain_order=True)
        keyed = keyed.join(ticked.counts(), on=_NEGOTIATION, how="left", maintain_order="left")
        # A process set's ticks are fewer, and numbered within the set.
        rounds = intervals.numbered(keyed.filter(pl.col("ranks") == size))
        latest, exact = ticked.by_rank(rounds, CYCLES_THAT_COUNT * cycle_us)
        return (
            _waits(rounds, latest, size, cycle_us),
            keyed.filter(pl.col("ranks").is_null()).select(window.columns),
            exact.with_columns(pl.col("lag").round_sig_figs(_LAG_DIGITS)),
        )

    late, cached, lags = [], [], list[pl.DataFrame]()
    windows = intervals.windows(negotiations, _TICKS_AT_ONCE // max(1, size))
    with threads(intervals.WINDOWS_AT_ONCE) as workers:
        for waits, without_ticks, rounded in workers.executor.map(of_window, windows):
            late.append(waits)
            cached.append(without_ticks)
            lags = [pl.concat([*lags, rounded]).group_by("rank", "lag").sum()]
    return Arrivals(pl.concat(late), _medians(lags[0]), pl.concat(cached))


def _medians(histogram: pl.DataFrame) -> dict[int, float]:
    lag, reached, total = pl.col("lag"), 2 * pl.col("len").cast(pl.Int64).cum_sum(), pl.col("len").sum()
    middle = (lag.filter(reached >= total).first() + lag.filter(reached > total).first()) / 2
    return dict(histogram.sort("lag").group_by("rank").agg((middle / 1000).round(3)).iter_rows())


def _waits(rounds: pl.DataFrame, latest: pl.DataFrame, size: int, cycle_us: float) -> pl.DataFrame:
    """`rank`, `cost`, `end` and `tensor` for each late rank in each round of overlapping negotiations."""
    ordered = latest.sort("group", "ts", "rank").with_columns(place=pl.int_range(pl.len()).over("group"))
    # The late group begins at the widest gap that leaves at most half of the ranks behind it.
    gap = pl.when(2 * pl.col("place") >= size).then(pl.col("ts").diff()).otherwise(0)
    late = (
        ordered.with_columns(gap=gap)
        .with_columns(cost=pl.col("gap").max().over("group"), split=pl.col("gap").arg_max().over("group"))
        .filter((pl.col("place") >= pl.col("split")) & (pl.col("cost") > CYCLES_THAT_COUNT * cycle_us))
    )
    last = rounds.group_by("group").agg(pl.col("end").max(), pl.col("tensor").get(pl.col("end").arg_max()))
    return late.join(last.cast({"group": pl.Int64}), on="group").select("rank", "cost", "end", "tensor")


def per_step(late: pl.DataFrame, steps: Steps) -> pl.DataFrame:
    """Each rank's worst wait in each step. One delay holds up every tensor after it, so they are not added up."""
    numbered = late.with_columns(step=steps.number_of(pl.col("end"))).sort("cost", "end")
    return numbered.unique(["rank", "step"], keep="last").sort("rank", "step")
