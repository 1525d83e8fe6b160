"""Step times from profiler traces, with one trace in memory at a time, or part of a huge one."""

from collections.abc import Iterator, Mapping
from itertools import groupby
from typing import Any

import polars as pl

from stallscope.analyzer.runs.store import Run
from stallscope.analyzer.timing import trace_phases
from stallscope.analyzer.timing.model import StepTimes, without_warm_up

MOST_SPANS_AT_ONCE = 600_000
_STEPS_THAT_A_GPU_LAGS = 2
_NAMES_KEPT = 40
_FIRST_WARM_STEP = 3  # the profiler counts from 0, and its schedule usually leaves the first out
_CATEGORY, _NAME = pl.col("category"), pl.col("name")
_IS_COLLECTIVE = _CATEGORY.is_in(["collective", "collective kernel"])


def read(run: Run) -> StepTimes | None:
    traces = {row["file"]: row for row in run.table("profiles").iter_rows(named=True)}
    cut = set(run.table("problems").filter(pl.col("cut") | pl.col("lost"))["file"])
    rows, named, shapes = [], [], dict[int, str]()
    for file, spans, steps, wanted in _portions(run):
        if file not in traces or steps.is_empty():
            continue
        worker = -1 - file if traces[file]["rank"] is None else traces[file]["rank"]
        split = trace_phases.split(spans, steps)
        figures = _with_own_time(split.steps, spans, steps, traces[file], file in cut).slice(wanted.start, len(wanted))
        began = (steps["begin"].slice(wanted.start, len(wanted)) + traces[file]["epoch_us"]).alias("began")
        rows.append(figures.with_columns(began, worker=pl.lit(worker, pl.Int64), file=pl.lit(file, pl.Int64)))
        longest = split.named.sort("ms", "name").tail(_NAMES_KEPT)
        named.append(longest.with_columns(pl.col("ms") / steps.height, worker=pl.lit(worker, pl.Int64)))
        shapes |= {worker: shaped.sort("begin")["shape"][0]} if (shaped := spans.drop_nulls("shape")).height else {}
    if not rows:
        return None
    # Of two traces of one rank's step, the later counts.
    latest = (
        pl.concat(rows, how="diagonal")
        .filter(pl.col("step_ms") > 0)
        .sort("began", "file")
        .unique(["worker", "step"], keep="last")
    )
    is_cut_short = pl.col("file").is_in(cut) & (pl.col("step") == pl.col("step").max().over("file"))
    whole = without_warm_up(latest.filter(~is_cut_short), _FIRST_WARM_STEP)
    means = pl.concat(named).group_by("worker", "phase", "name").mean()
    return None if whole.is_empty() else StepTimes("profile", StepTimes.rows_of(whole), means, shapes, _groups(run))


def _groups(run: Run) -> frozenset[frozenset[int]]:
    sized = run.scan("profile_groups").join(run.scan("profiles").select("file", "world_size"), on="file")
    smaller = sized.filter(pl.col("ranks").list.len() < pl.col("world_size")).select("ranks").unique().collect()
    return frozenset(map(frozenset, smaller["ranks"].to_list()))


def _portions(run: Run) -> Iterator[tuple[int, pl.DataFrame, pl.DataFrame, range]]:
    """A file's spans, their steps, and those of the steps whose spans are all there."""
    sizes = run.table("profile_counts").filter(_CATEGORY != "other").group_by("file").agg(pl.col("events").sum())
    huge: dict[int, int] = dict(sizes.filter(pl.col("events") > MOST_SPANS_AT_ONCE).sort("file").iter_rows())
    pieces = (piece.filter(~pl.col("file").is_in(list(huge))).collect() for piece in run.pieces("profile_spans"))
    parts = (part for piece in pieces for part in piece.partition_by("file"))
    for file, own in groupby(parts, lambda part: part["file"][0]):
        steps = _steps((spans := pl.concat(own)).lazy())
        yield file, spans, steps, range(steps.height)
    for file, size in huge.items():
        steps = _steps(scan := run.scan("profile_spans").filter(file=file))
        stride = max(1, steps.height * MOST_SPANS_AT_ONCE // size)
        for first in range(0, steps.height, stride):
            lead = min(first, 1)
            around = steps.slice(first - lead, lead + stride + _STEPS_THAT_A_GPU_LAGS)
            within = scan.filter(pl.col("end") >= around["begin"][0], pl.col("begin") <= around["end"][-1])
            yield file, within.collect(engine="streaming"), around, range(lead, lead + stride)


def _steps(spans: pl.LazyFrame) -> pl.DataFrame:
    """As the profiler marks them; or else from one step of the optimizer to the next; or else the whole trace."""
    columns = ["begin", "end", "thread"]
    marks = spans.filter((_CATEGORY == "step") | _NAME.str.starts_with("Optimizer.step#")).collect().sort("begin")
    if not (marked := marks.filter(category="step")).is_empty():
        length = pl.col("end") - pl.col("begin")
        # `profiler.step()` opens one more, which ends with the profiler.
        is_stub = (pl.int_range(pl.len()) == pl.len() - 1) & (4 * length < length.shift(1).min()).fill_null(False)
        return marked.filter(~is_stub).select(*columns, step=_NAME.str.extract("[0-9]+", 0).cast(pl.Int64))
    if (updates := marks.filter(_NAME.first() == _NAME)).height > 1:
        between = updates.with_columns(begin=pl.col("end").shift(1)).with_row_index("step").slice(1)
        return between.select(*columns, pl.col("step").cast(pl.Int64))
    on_cpu = spans.filter(_CATEGORY.is_in(["operator", "region"]))
    whole = on_cpu.select(pl.col("begin").min(), pl.col("end").max(), pl.col("thread").mode().min()).collect()
    return whole.drop_nulls("begin").with_columns(step=pl.lit(0, pl.Int64))


def _with_own_time(
    figures: pl.DataFrame, spans: pl.DataFrame, steps: pl.DataFrame, trace: Mapping[str, Any], is_cut: bool
) -> pl.DataFrame:
    """Where the collectives were not recorded, waiting would pass for work. Then only data loading is sure."""
    collectives = spans.filter(_IS_COLLECTIVE)
    is_alone = (trace["world_size"] or 1) == 1 and "call" not in spans["category"]
    is_known = pl.lit(is_alone or not collectives.is_empty())
    if is_cut and not is_alone:
        called, seen = (
            (begun := rows["begin"].sort()).search_sorted(steps["end"]) - begun.search_sorted(steps["begin"])
            for rows in (spans.filter(_NAME.str.starts_with("c10d::")), collectives)
        )
        is_known &= pl.lit((seen >= called) & (called > 0))
    rest = pl.when(pl.col("waiting_ms").is_null()).then(pl.col("step_ms") - pl.col("data_ms"))
    return figures.with_columns(pl.when(is_known).then(pl.exclude("step", "step_ms", "data_ms"))).with_columns(
        own_ms=pl.col("step_ms") - pl.col("waiting_ms"), other_ms=rest
    )
