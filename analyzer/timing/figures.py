"""Negotiation latency, the split of a step, and bandwidth."""

import math
import re
from collections.abc import Mapping

import polars as pl

from stallscope.analyzer.records.timeline_end import name_of
from stallscope.analyzer.result import Latency, LatencyWindow, StepSplit, TensorLatency
from stallscope.analyzer.timing import intervals
from stallscope.analyzer.timing.steps import Steps

_MOST_TENSORS = 20
_MOST_WINDOWS = 50
_LARGEST_TENSOR_BYTES = 1 << 40  # a larger shape is damage
# Where spans of different tensors overlap, the time goes to the first of these.
PHASES = {
    "transfer": r"^(?:MPI|NCCL|GLOO|CCL|MLSL)_|^PROCESS$",
    "copying": r"MEMCPY|^COPY_|^ALLOCATE_|^INIT_FUSION",
    "queueing": r"^QUEUE$|^WAIT_FOR|^SCHEDULE$|^INIT_NCCL$",
    "waiting": r"^NEGOTIATE_",
}
_ELEMENT_BYTES = {
    **dict.fromkeys(["uint8", "int8", "bool"], 1),
    **dict.fromkeys(["uint16", "int16", "float16"], 2),
    **dict.fromkeys(["int32", "float32", "float"], 4),
    **dict.fromkeys(["int64", "float64", "double"], 8),
}
_MILLISECONDS = (pl.col("end") - pl.col("begin")) / 1000
_LATENCY = [
    pl.len().alias("count"),
    *(_MILLISECONDS.quantile(p / 100, "linear").round(3).alias(f"p{p}_ms") for p in (50, 90, 99)),
    _MILLISECONDS.max().alias("max_ms"),
]


def latency(negotiations: pl.DataFrame) -> Latency | None:
    return None if negotiations.is_empty() else Latency(*negotiations.select(_LATENCY).row(0))


def slowest_tensors(negotiations: pl.DataFrame, names: Mapping[int, str]) -> tuple[TensorLatency, ...]:
    """By the total time that each spent in negotiation."""
    total = (pl.col("end") - pl.col("begin")).sum()
    shares = intervals.in_shares(negotiations, "tensor")
    rows = pl.concat(share.group_by("tensor").agg(*_LATENCY, total=total) for share in shares)
    slowest = rows.sort("total", "tensor", descending=[True, False]).head(_MOST_TENSORS).drop("total")
    return tuple(TensorLatency(name_of(tensor, names), Latency(*rest)) for tensor, *rest in slowest.iter_rows())


def latency_over_time(negotiations: pl.DataFrame, steps: Steps) -> tuple[LatencyWindow, ...]:
    """In windows of equally many steps."""
    size = -(-len(steps.lengths) // _MOST_WINDOWS)
    window = (steps.number_of(pl.col("end")) - steps.warm_up) // size
    shares = intervals.in_shares(negotiations.with_columns(window=window), "window")
    rows = pl.concat(share.group_by("window").agg(_LATENCY) for share in shares).sort("window")
    return tuple(
        LatencyWindow(steps.ends[steps.warm_up - 1 + number * size] / 1e6, Latency(*rest))
        for number, *rest in rows.iter_rows()
    )


def phase_of(name: str) -> str | None:
    return next((phase for phase, names in PHASES.items() if re.search(names, name)), None)


def phase_lengths(spans: pl.DataFrame) -> dict[str, int]:
    """Microseconds in each phase. No moment counts twice."""
    lengths: dict[str, int] = {}
    spans = spans[spans["begin"].to_numpy().argsort(kind="stable")]  # quicker than polars on sorted stretches
    for phase in PHASES:
        so_far = spans.filter(pl.col("phase").is_in([*lengths, phase]))
        lengths[phase] = intervals.covered(so_far) - sum(lengths.values())
    return lengths


def step_split(lengths: Mapping[str, int], steps: Steps) -> StepSplit:
    parts = {**lengths, "other": steps.end - steps.begin - sum(lengths.values())}
    return StepSplit(**{f"{phase}_ms": round(length / len(steps.lengths) / 1000, 3) for phase, length in parts.items()})


def total_bytes(outputs: pl.DataFrame) -> int:
    """`outputs` has a `len` for each `dtype` and `shape`."""
    sizes = (
        (count, _ELEMENT_BYTES.get(dtype, 0) * math.prod(map(int, re.findall("[0-9]{1,18}", shape))))
        for dtype, shape, count in outputs.drop_nulls().select("dtype", "shape", "len").iter_rows()
    )
    return sum(count * size for count, size in sizes if size <= _LARGEST_TENSOR_BYTES)
