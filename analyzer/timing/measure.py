"""Measure one timeline."""

from collections import Counter
from collections.abc import Mapping

import polars as pl
from msgspec import Struct

from stallscope.analyzer.records.locations import Location
from stallscope.analyzer.records.timeline_end import name_of, origin_of
from stallscope.analyzer.result import Timing
from stallscope.analyzer.runs.store import Run
from stallscope.analyzer.timing import figures, intervals, lateness, of_timeline
from stallscope.analyzer.timing.model import StepTimes
from stallscope.analyzer.timing.steps import Steps, find_steps
from stallscope.analyzer.timing.stragglers import LONGEST_JITTER_MS, Stragglers, costliest
from stallscope.parsers.reading.workers import threads

# Horovod's default until 0.21.0, and above the later one, so it errs towards blaming no one.
_DEFAULT_CYCLE_US = 5000.0
_FEWEST_CYCLE_MARKS = 10
_NEGOTIATIONS_AT_ONCE = 75_000
_OPERATIONS = ["ALLREDUCE", "ALLGATHER", "BROADCAST", "ADASUM", "ALLTOALL", "REDUCESCATTER"]


class HiddenWaits(Struct, frozen=True):
    """Negotiations of cached tensors, which have no ticks: the longest of each step, where it is more than jitter."""

    steps: int
    median_ms: float
    longest_ms: float
    share_of_run: float
    location: Location


class Measured(Struct, frozen=True):
    timing: Timing
    late: Stragglers | None
    hidden: HiddenWaits | None
    costs: pl.DataFrame  # `rank`, `cost` and `end` of each rank's worst wait in each step
    times: StepTimes
    steps: Steps


def measure(run: Run, file: int, size: int | None) -> Measured | None:
    """None if the timeline has too few steps."""
    from stallscope.analyzer.timing import slow_ranks  # it loads numpy

    own, name = pl.col("file") == file, pl.col("name")
    names: dict[int, str] = dict(run.table("tensors").filter(own).select("tensor", "name").iter_rows())
    spans, ticks = run.scan("spans").filter(own & pl.col("end").is_not_null()), run.scan("ticks").filter(own)
    columns = ["tensor", "begin", "end"]
    negotiations = (
        spans.filter(name.str.starts_with("NEGOTIATE_"))
        .select(*columns, is_allreduce=name == "NEGOTIATE_ALLREDUCE")
        .collect(engine="streaming")
    )
    steps = find_steps(negotiations, spans.filter(name.is_in(_OPERATIONS)).select(columns).collect(engine="streaming"))
    if steps is None or steps.end == steps.begin:
        return None
    is_steady = (pl.col("end") > steps.begin) & (pl.col("end") <= steps.end)
    steady, warming_up = negotiations.filter(is_steady), negotiations.filter(pl.col("end") <= steps.begin)
    del negotiations  # millions of rows
    cycle_us, is_marked = _cycle(run, file)
    arrivals = lateness.arrivals(steady, ticks, size or 0, cycle_us)
    quotes = {tensor: _quote(names, tensor) for tensor in arrivals.late["tensor"].unique()}
    quote = pl.col("tensor").replace_strict(quotes, default=None, return_dtype=pl.String)
    costs = lateness.per_step(arrivals.late, steps).with_columns(quote=quote)
    each_step, ranks = _each_step(steady, steps).with_columns(file=file), sorted(arrivals.lags_ms)
    compared = of_timeline.with_every_step(each_step, costs, ranks)
    slow = slow_ranks.find(compared)
    patterns = {each.worker: each for each in (*slow_ranks.find(compared, least_share=0), *slow)}
    late, hidden = costliest(compared, slow), _hidden(arrivals.cached, steps, names, file)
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
        ranks=tuple(of_timeline.lateness(costs, arrivals.lags_ms, patterns, steps.end - steps.begin)),
        late_ranks=tuple(sorted(late.ranks)) if late else (),
    )
    # Where the cache hides the ticks, the ranks cannot be told apart.
    times = of_timeline.with_every_rank(each_step, costs, ranks if late or not hidden else [])
    return Measured(timing, late, hidden, costs, times, steps)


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


def _quote(names: Mapping[int, str], tensor: int) -> str:
    return f"negotiation of {name_of(tensor, names)}"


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
    tensor, begin = each_step.select("tensor", "begin").row(-1)
    location = Location(file, None, _quote(names, tensor), seconds=begin / 1e6)
    return HiddenWaits(each_step.height, median, longest, total * 1000 / (steps.end - steps.begin), location)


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

    def between(start: int, stop: int) -> dict[str, int]:
        within = spans.filter(pl.col("begin") < stop, pl.col("end") > start)
        within = within.select(pl.col("begin", "end").clip(start, stop), phase=labelled).drop_nulls("phase")
        return figures.phase_lengths(within.collect(engine="streaming"))

    lengths = Counter(dict.fromkeys(figures.PHASES, 0))
    edges = [*steps.ends[steps.warm_up - 1 : -1 : stride], steps.end]
    with threads(intervals.WINDOWS_AT_ONCE) as workers:
        for own in workers.executor.map(between, edges, edges[1:]):
            lengths.update(own)
    return lengths
