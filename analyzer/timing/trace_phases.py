"""Give every moment of one rank's trace to one phase."""

import numpy as np
import polars as pl
from msgspec import Struct
from numpy.typing import NDArray

from stallscope.analyzer.timing.model import PHASES

_Times = NDArray[np.float64]
_NUMBER = {phase: number for number, phase in enumerate(PHASES)}
_BACKWARD_PASS = "autograd::engine::evaluate_function: "
# The later wins: Lightning runs both passes inside the optimizer's step.
_BY_NAME = {
    "optimizer": r"(?i)^Optimizer\.|^\W*optimi[sz]er(?:\W?step)?\W*$",
    "forward": r"(?i)(?:^\W*|\.|::)(?:model.)?forward\b",
    "backward": rf"(?i)^{_BACKWARD_PASS}|(?:^\W*|\.)backward\b",
    "data": r"(?i)^enumerate\(Data(?:Loader|Pipe)\)|data.?load|(?:load|get|next|fetch).?(?:batch|data)",
}
_PYTORCHS_OWN = r"^enumerate\(Data|^Optimizer\.|Parallel\.forward$"
_DEEPEST_NESTING = 12
_CATEGORY, _NAME = pl.col("category"), pl.col("name")
_ON_THE_GPU = _CATEGORY.is_in(["kernel", "copy", "collective kernel"])


class Split(Struct, frozen=True):
    steps: pl.DataFrame  # `step`, and milliseconds in each phase
    named: pl.DataFrame  # `phase`, `name` and `ms`, over all the steps


def split(spans: pl.DataFrame, steps: pl.DataFrame) -> Split:
    """`steps` has `step`, `begin`, `end` and the main `thread`, in order."""
    spans = spans.sort("begin", "end", descending=[False, True])
    on_gpu = _with_launch_times(spans)
    begins, ends = _bounds(steps, on_gpu)
    threads = {*steps["thread"], *spans.filter(_NAME.str.starts_with(_BACKWARD_PASS))["thread"].unique()}
    on_cpu = spans.filter(_CATEGORY.is_in(["operator", "region", "call"]), pl.col("thread").is_in(threads - {None}))
    collectives = spans.filter(category="collective")
    timed = pl.concat(rows.select("begin", "end") for rows in (on_cpu, collectives, on_gpu))
    edges = np.unique(np.concatenate([timed["begin"].to_numpy(), timed["end"].to_numpy(), begins, ends]))
    moments, ms = edges[:-1], np.diff(edges) / 1000

    phase, name = _on_the_cpu(on_cpu, moments, steps["end"].to_numpy())
    is_waiting = np.zeros(len(moments), bool)
    if on_gpu.is_empty() or not collectives.is_empty():
        in_a_collective = _within(collectives, moments) | _within(on_cpu.filter(category="call"), moments)
        is_waiting = in_a_collective & ~_within(_computing(on_cpu), moments) & (phase != _NUMBER["data"])
    if not on_gpu.is_empty():
        computing = on_gpu.filter(_CATEGORY != "collective kernel")
        running = _innermost(computing, moments, depth=1)
        # A kernel belongs to what launched it, and an idle GPU to what the CPU does meanwhile.
        launched = np.append(computing["launched"].fill_null(computing["begin"]).to_numpy(), 0)[running]
        at = np.where(running >= 0, np.searchsorted(moments, launched, "right") - 1, np.arange(len(moments))).clip(0)
        phase, name = phase[at], name[at]
        phase[(running >= 0) & (phase == _NUMBER["gaps"])] = _NUMBER["operators"]
        is_waiting = (is_waiting | _within(on_gpu.filter(category="collective kernel"), moments)) & (running < 0)
    phase[is_waiting] = _NUMBER["waiting"]

    step = np.searchsorted(begins, moments, "right") - 1
    counts = (step >= 0) & (moments < ends[step])
    cells = np.bincount((step * len(PHASES) + phase)[counts], ms[counts], len(begins) * len(PHASES)).astype(float)
    lengths = pl.DataFrame(cells.reshape(-1, len(PHASES)), [f"{each}_ms" for each in PHASES], orient="row")
    if not on_gpu.is_empty():
        idle = counts & ~_within(on_gpu, moments)
        lengths = lengths.with_columns(gpu_idle_ms=np.bincount(step[idle], ms[idle], len(begins)).astype(float))
    has_name = counts & (name >= 0) & ~is_waiting
    named = pl.DataFrame({"phase": phase[has_name], "name": on_cpu["name"].gather(name[has_name]), "ms": ms[has_name]})
    return Split(
        lengths.drop("other_ms").with_columns(steps["step"], step_ms=pl.Series((ends - begins) / 1000)),
        named.group_by("phase", "name")
        .sum()
        .with_columns(pl.lit(pl.Series(list(PHASES))).gather("phase").alias("phase")),
    )


def _with_launch_times(spans: pl.DataFrame) -> pl.DataFrame:
    launches = spans.filter(category="launch").select("correlation", launched="begin").unique("correlation")
    return spans.filter(_ON_THE_GPU).join(launches, on="correlation", how="left", maintain_order="left")


def _bounds(steps: pl.DataFrame, on_gpu: pl.DataFrame) -> tuple[_Times, _Times]:
    """The CPU runs ahead of the GPU, so a step lasts until the last kernel that it launched has ended."""
    begins, ends = steps["begin"].to_numpy(), steps["end"].to_numpy()
    launched = on_gpu.filter(pl.col("launched") >= begins[0]).sort("launched")
    first = begins[0]
    if not launched.is_empty():
        done = np.append(0, launched["end"].cum_max())[np.searchsorted(launched["launched"].to_numpy(), ends)]
        first += max(0, min(np.median(done - ends), launched["begin"][0] - first))
        ends = np.maximum(ends, done)
    ends = np.maximum.accumulate(ends)
    return np.minimum(np.maximum(begins, np.append(first, ends[:-1])), ends), ends


def _on_the_cpu(spans: pl.DataFrame, moments: _Times, step_ends: _Times) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Each moment's phase, and the row of the user's region or else the operator that it lies in, or -1."""
    spans = spans.with_row_index("row")
    regions = spans.filter(_CATEGORY == "region", ~_NAME.str.contains(_PYTORCHS_OWN))
    operators = spans.filter(_CATEGORY != "region")
    region, operator = (
        np.append(rows["row"].to_numpy(), -1)[_innermost(rows, moments, depth)]
        for rows, depth in ((regions, _DEEPEST_NESTING), (operators, 1))
    )
    passes = operators.filter(_NAME.str.starts_with(_BACKWARD_PASS))
    # Without DDP nothing marks the forward pass: it is the operators that a backward pass follows in their step.
    following = np.append(passes["begin"].to_numpy(), np.inf)[np.searchsorted(passes["begin"].to_numpy(), moments)]
    leads_to_backward = following < np.append(step_ends, 0)[np.searchsorted(step_ends, moments, "right")]
    phase = np.select(
        [(operator >= 0) & leads_to_backward, region >= 0, operator >= 0],
        [_NUMBER["forward"], _NUMBER["regions"], _NUMBER["operators"]],
        _NUMBER["gaps"],
    )
    telling = pl.concat([spans.filter(category="region"), passes])
    for each, pattern in _BY_NAME.items():
        phase[_within(telling.filter(_NAME.str.contains(pattern)), moments)] = _NUMBER[each]
    return phase, np.where(region >= 0, region, operator)


def _computing(spans: pl.DataFrame) -> pl.DataFrame:
    """An operator that calls a collective may be waiting for it. Its children are not."""
    next_call = pl.when(_CATEGORY == "call").then("begin").backward_fill().over("thread")
    return spans.filter(_CATEGORY == "operator", (next_call >= pl.col("end")).fill_null(True))


def _within(spans: pl.DataFrame, moments: _Times) -> NDArray[np.bool_]:
    begun, ended = (np.searchsorted(np.sort(spans[edge].to_numpy()), moments, "right") for edge in ("begin", "end"))
    return begun > ended


def _innermost(spans: pl.DataFrame, moments: _Times, depth: int) -> NDArray[np.int64]:
    """For each moment its row, or -1. The spans are sorted, and are peeled off in that many layers."""
    begins, ends = spans["begin"].to_numpy(), spans["end"].to_numpy()
    found, left = np.full(len(moments), -1), np.arange(spans.height)
    for _ in range(depth):
        if not len(left):
            break
        is_outermost = ends[left] > np.append(-np.inf, np.maximum.accumulate(ends[left])[:-1])
        layer, left = left[is_outermost], left[~is_outermost]
        nth = np.searchsorted(begins[layer], moments, "right") - 1
        found = np.where((nth >= 0) & (moments < ends[layer[nth]]), layer[nth], found)
    return found
