"""Sums over millions of ready ticks. Those of one negotiation lie in a row, so only the first of each is joined."""

import numpy as np
import polars as pl

from stallscope.parsers.schema import MOST_RANKS

# A cached tensor's ticks appear only when the stall check evicts it, long after they were submitted.
_EVICTION_US = 500_000
_NEGOTIATION = ["tensor", "begin"]
_RANK_BITS = MOST_RANKS.bit_length()


class Ticks:
    def __init__(self, ticks: pl.DataFrame) -> None:
        tensor, begin, self._rank, self._ts = (ticks[name].to_numpy() for name in (*_NEGOTIATION, "rank", "ts"))
        is_first = np.ones(ticks.height, bool)
        is_first[1:] = (begin[1:] != begin[:-1]) | (tensor[1:] != tensor[:-1])
        starts = np.flatnonzero(is_first)
        self._lengths = np.diff(starts, append=ticks.height)
        self._runs = ticks.select(_NEGOTIATION)[starts]
        self._earliest = np.minimum.reduceat(self._ts, starts)

    def counts(self) -> pl.DataFrame:
        """How many `ranks` ticked in each negotiation, and when the `first` did."""
        runs = self._runs.with_columns(ranks=self._lengths, first=self._earliest)
        return runs.group_by(_NEGOTIATION).agg(pl.col("ranks").sum(), pl.col("first").min())

    def by_rank(self, rounds: pl.DataFrame, at_once_us: float) -> tuple[pl.DataFrame, pl.DataFrame]:
        """Each `rank`'s latest `ts` in each `group`; and the `len` of its ticks at each `lag` behind the first."""
        runs = self._runs.join(rounds, on=_NEGOTIATION, how="left", maintain_order="left")
        rank, ts, lengths = self._rank, self._ts, self._lengths
        if runs["group"].has_nulls():
            is_wanted = runs["group"].is_not_null().to_numpy()
            kept = np.repeat(is_wanted, lengths)
            runs, rank, ts, lengths = runs.drop_nulls("group"), rank[kept], ts[kept], lengths[is_wanted]
        begin, first, group = (runs[name].cast(pl.Int64).to_numpy() for name in ("begin", "first", "group"))
        lag = ts - np.repeat(first, lengths)
        if (is_evicted := first - begin > _EVICTION_US).any():
            ts = np.where(np.repeat(is_evicted, lengths) & (lag <= at_once_us), np.repeat(begin, lengths), ts)
        # One key is grouped several times as fast as two.
        in_groups = pl.LazyFrame({"key": np.repeat(group << _RANK_BITS, lengths) | rank, "ts": ts})
        latest = in_groups.group_by("key").max().collect(engine="streaming")
        keys, counts = np.unique(lag << _RANK_BITS | rank, return_counts=True)
        return _unpacked(latest, "group"), _unpacked(pl.DataFrame({"key": keys, "len": counts}), "lag")


def _unpacked(rows: pl.DataFrame, name: str) -> pl.DataFrame:
    key, unit = pl.col("key"), 1 << _RANK_BITS
    return rows.select((key % unit).cast(pl.Int32).alias("rank"), (key // unit).alias(name), pl.exclude("key"))
