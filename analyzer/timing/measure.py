"""Measure one timeline."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from itertools import pairwise

import polars as pl
from msgspec import Struct

from stallscope.analyzer.printed.places import Place
from stallscope.analyzer.printed.timeline_end import name_of, origin_of
from stallscope.analyzer.result import Timing
from stallscope.analyzer.runs.store import Run
from stallscope.analyzer.timing import figures, intervals, lateness
from stallscope.analyzer.timing.slowness import LONGEST_JITTER_MS, LateRanks, late_ranks
from stallscope.analyzer.timing.steps import Steps, find_steps

# Horovod's default until 0.21.0, and above the later one, so it errs towards blaming no one.
_DEFAULT_CYCLE_US = 5000.0
_FEWEST_CYCLE_MARKS = 10
_NEGOTIATIONS_AT_ONCE = 150_000
_OPERATIONS = ["ALLREDUCE", "ALLGATHER", "BROADCAST", "ADASUM", "ALLTOALL", "REDUCESCATTER"]


class HiddenWaits(Struct, frozen=True):
    """Negotiations of cached tensors, which have no ticks: the longest of each step, where it is more than jitter."""

    steps: int
    median_ms: float
    longest_ms: float
    share_of_run: float
    place: Place


class Measured(Struct, frozen=True):
    timing: Timing
    late: LateRanks | None
    worst_waits: dict[int, Place]  # by rank
    hidden: HiddenWaits | None
    costs: pl.DataFrame  # `rank`, `cost` and `end` of each rank's worst wait in each step
    steps: pl.DataFrame  # `step`, `step_ms`, `waiting_ms` and the `seconds` at which each ends


def measure(run: Run, file: int, size: int | None) -> Measured | None:
    """None if the timeline has too few steps."""
    own, name = pl.col("file") == file, pl.col("name")
    names: dict[int, str] = dict(run.table("tensors").filter(own).select("tensor", "name").iter_rows())
    spans, ticks = run.scan("spans").filter(own & pl.col("end").is_not_null()), run.scan("ticks").filter(own)
    times = ["tensor", "begin", "end"]
    negotiations = (
        spans.filter(name.str.starts_with("NEGOTIATE_"))
        .select(*times, is_allreduce=name == "NEGOTIATE_ALLREDUCE")
        .collect(engine="streaming")
    )
    steps = find_steps(negotiations, spans.filter(name.is_in(_OPERATIONS)).select(times).collect(engine="streaming"))
    if steps is None or steps.end == steps.begin:
        return None
    is_steady = (pl.col("end") > steps.begin) & (pl.col("end") <= steps.end)
    steady, warming_up = negotiations.filter(is_steady), negotiations.filter(pl.col("end") <= steps.begin)
    del negotiations  # millions of rows
    cycle_us, is_marked = _cycle(run, file)
    arrivals = lateness.arrivals(steady, ticks, size or 0, cycle_us)
    costs = lateness.per_step(arrivals.late, steps)
    by_rank = {rank: rows for (rank,), rows in costs.partition_by("rank", as_dict=True).items()}
    lags = arrivals.lags_ms
    ranks = [
        lateness.describe(rank, by_rank.get(rank, costs.clear()), steps, lag) for rank, lag in sorted(lags.items())
    ]
    lengths = _phase_lengths(spans, steps, steady.height)
    moved = figures.total_bytes(spans.filter(is_steady).group_by("dtype", "shape").len().collect(engine="streaming"))
    timing = Timing(
        steps=len(steps.lengths),
        warm_up_steps=steps.warm_up,
        warm_up_seconds=(steps.begin - origin_of(run, file)) / 1e6,
        step_ms=round(steps.lengths.to_frame().select(pl.all().median()).item() / 1000, 3),
        cycle_ms=round(cycle_us / 1000, 3) if is_marked else None,
        split=figures.step_split(lengths, steps),
        bytes_per_step=moved // len(steps.lengths),
        bandwidth_bytes_per_second=round(moved / lengths["transfer"] * 1e6) if moved and lengths["transfer"] else None,
        latency=figures.latency(steady),
        warm_up_latency=figures.latency(warming_up),
        slowest_tensors=figures.slowest_tensors(steady, names),
        latency_over_time=figures.latency_over_time(steady, steps),
        ranks=tuple(ranks),
        late_ranks=(),
    )
    late = late_ranks(timing)
    worst = costs.sort("cost", "end").unique("rank", keep="last").select("rank", "tensor", "end")
    return Measured(
        replace(timing, late_ranks=tuple(sorted(late.ranks))) if late else timing,
        late,
        {rank: _place(file, names, tensor, end) for rank, tensor, end in worst.iter_rows()},
        _hidden(arrivals.cached, steps, names, file),
        costs,
        _each_step(steady, steps),
    )


def _each_step(negotiations: pl.DataFrame, steps: Steps) -> pl.DataFrame:
    waits = (
        negotiations.select("begin", "end")
        .sort("begin")
        .select(step=steps.number_of(pl.col("end")).cast(pl.Int64), waiting_ms=intervals.NEWLY_COVERED / 1000)
    )
    numbers = pl.int_range(steps.warm_up, len(steps.ends), eager=True)
    each = pl.DataFrame(
        {"step": numbers, "step_ms": steps.lengths / 1000, "seconds": steps.ends[steps.warm_up :] / 1e6}
    )
    return each.join(waits.group_by("step").sum(), on="step", how="left", maintain_order="left").fill_null(0)


def _place(file: int, names: Mapping[int, str], tensor: int, ts: int) -> Place:
    return Place(file, None, f"negotiation of {name_of(tensor, names)}", seconds=ts / 1e6)


def _hidden(cached: pl.DataFrame, steps: Steps, names: Mapping[int, str], file: int) -> HiddenWaits | None:
    ms = pl.col("ms")
    long = cached.with_columns(ms=(pl.col("end") - pl.col("begin")) / 1000).filter(ms >= LONGEST_JITTER_MS)
    if long.is_empty():
        return None
    each_step = (
        long.with_columns(step=steps.number_of(pl.col("end")))
        .sort("ms", "begin")
        .unique("step", keep="last", maintain_order=True)
    )
    median, longest, total = each_step.select(ms.median(), longest=ms.max(), total=ms.sum()).row(0)
    place = _place(file, names, *each_step.select("tensor", "begin").row(-1))
    return HiddenWaits(each_step.height, median, longest, total * 1000 / (steps.end - steps.begin), place)


def _cycle(run: Run, file: int) -> tuple[float, bool]:
    """The cycle time, and whether cycle marks show it."""
    marks = run.scan("cycles").filter(pl.col("file") == file)
    count, median = marks.select(pl.len(), pl.col("ts").sort().diff().median()).collect().row(0)
    return (median, True) if count >= _FEWEST_CYCLE_MARKS and median else (_DEFAULT_CYCLE_US, False)


def _phase_lengths(spans: pl.LazyFrame, steps: Steps, negotiations: int) -> Counter[str]:
    """Over the steady steps, a few at a time."""
    names = spans.select(pl.col("name").unique()).collect(engine="streaming")["name"].drop_nulls()
    phases = {name: phase for name in names if (phase := figures.phase_of(name))}
    labelled = pl.col("name").replace_strict(phases, default=None, return_dtype=pl.Enum(list(figures.PHASES)))
    stride = max(1, len(steps.lengths) * _NEGOTIATIONS_AT_ONCE // max(1, negotiations))
    lengths = Counter(dict.fromkeys(figures.PHASES, 0))
    for start, stop in pairwise([*steps.ends[steps.warm_up - 1 : -1 : stride], steps.end]):
        within = spans.filter(pl.col("begin") < stop, pl.col("end") > start)
        within = within.select(pl.col("begin", "end").clip(start, stop), phase=labelled).drop_nulls("phase")
        lengths.update(figures.phase_lengths(within.collect(engine="streaming")))
    return lengths
