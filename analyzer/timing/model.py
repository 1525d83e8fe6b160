"""Each rank's steps, whether a profiler trace, a Horovod timeline or a log shows them."""

from functools import cached_property

import polars as pl
from msgspec import Struct, field

from stallscope.analyzer.records.locations import Location
from stallscope.analyzer.result import StepSource
from stallscope.analyzer.wording import milliseconds

# Where a rank's own time goes, and how a sentence says it.
OWN_PHASES = {
    "data": "in the data loader",
    "forward": "in the forward pass",
    "backward": "in the backward pass",
    "optimizer": "in the optimizer",
    "regions": "in named regions",
    "operators": "in other operators",
    "gaps": "outside any operator",
    "other": "in the rest of the step",
}
PHASES = {**OWN_PHASES, "waiting": "waiting in collectives"}
SOURCES = {"profile": "profiler traces", "timeline": "the Horovod timeline", "log": "the log"}
FIGURES = ("step_ms", "own_ms", *(f"{phase}_ms" for phase in PHASES), "gpu_idle_ms")
_COLUMNS = pl.Schema(
    {
        "worker": pl.Int64,  # the rank, or a negative number that tells apart those whose rank is unknown
        "step": pl.Int64,
        **dict.fromkeys(FIGURES, pl.Float64),
        "file": pl.UInt32,
        "line": pl.UInt32,
        "quote": pl.String,
        "seconds": pl.Float64,  # into a timeline
    }
)
_NAMED = pl.Schema({"worker": pl.Int64, "phase": pl.String, "name": pl.String, "ms": pl.Float64})
_WARM_UP_SLOWDOWN = 2
_MOST_WARM_UP_STEPS = 10


class StepTimes(Struct, frozen=True, dict=True):
    """What a source does not show is null. `other` is what the known phases leave of a step."""

    source: StepSource
    rows: pl.DataFrame
    named: pl.DataFrame = field(default_factory=_NAMED.to_frame)  # a mean step's time in each region or operator
    shapes: dict[int, str] = {}  # of each worker's first input
    groups: frozenset[frozenset[int]] = frozenset()  # that are smaller than the job
    covered: int | None = None  # steps, where a row stands for several

    @classmethod
    def rows_of(cls, rows: pl.DataFrame) -> pl.DataFrame:
        present = set(rows.columns)
        columns = ((pl.col(n) if n in present else pl.lit(None)).cast(kind).alias(n) for n, kind in _COLUMNS.items())
        return rows.select(columns).sort("worker", "step")

    @cached_property
    def workers(self) -> list[int]:
        return self.rows["worker"].unique().sort().to_list()

    @cached_property
    def by_step(self) -> pl.DataFrame:
        """The job's steps: each figure at the median of the ranks."""
        return self.rows.group_by("step").agg(pl.col(FIGURES).median()).sort("step")

    def slowest_steps(self, most: int = 1500) -> pl.DataFrame:
        """The slowest of each stretch of the job's steps. Taking every nth could skip all of a periodic pause."""
        steps = self.by_step.with_columns(stretch=pl.int_range(pl.len()) * most // pl.len())
        return steps.sort("step_ms", "step").unique("stretch", keep="last").sort("step")

    def in_steps(self, rows: int | None = None, worker: int | None = None) -> int:
        """How many of the job's steps it has, or that many of a worker's rows stand for."""
        if rows is None or self.covered is None:
            return rows or self.covered or self.by_step.height
        return round(rows * self.covered / self.rows.filter(worker=worker).height)

    @cached_property
    def by_worker(self) -> pl.DataFrame:
        """Each worker's mean step."""
        return self.rows.group_by("worker").agg(pl.col(FIGURES).mean()).sort("worker")

    @cached_property
    def step_ms(self) -> float:
        return float(self.by_step.select(pl.col("step_ms").median()).item())

    @cached_property
    def shows_phases(self) -> bool:
        return any(self.rows[f"{phase}_ms"].count() for phase in PHASES if phase != "other")

    @property
    def least_waiting_share(self) -> float:
        """What even the last rank to arrive spends in collectives, which is the transfer."""
        steps = (
            self.rows.drop_nulls("waiting_ms")
            .group_by("step")
            .agg(pl.col("waiting_ms").min(), pl.col("step_ms").median())
        )
        return float(steps["waiting_ms"].sum()) / float(steps["step_ms"].sum() or 1)

    def share_no_group_with(self, ranks: frozenset[int]) -> frozenset[int]:
        near = [group for group in self.groups if group & ranks]
        return frozenset[int]().union(*self.groups).difference(ranks, *near) if near else frozenset()

    def name(self, worker: int) -> str:
        return f"rank {worker}" if worker >= 0 else "a process of unknown rank"

    def location(self, step: int, worker: int | None = None) -> Location:
        own = self.rows.filter(step=step) if worker is None else self.rows.filter(step=step, worker=worker)
        row = own.row(0, named=True)
        parts = sorted(((ms, p) for p in PHASES if (ms := row[f"{p}_ms"] or 0) >= row["step_ms"] / 20), reverse=True)
        listed = ", ".join(f"{phase} {milliseconds(ms)}" for ms, phase in parts)
        told = f"step {step} takes {milliseconds(row['step_ms'])}: {listed}"
        return Location(row["file"], row["line"], row["quote"] or told, seconds=row["seconds"])


def rank_of(worker: int) -> int | None:
    return worker if worker >= 0 else None


def without_warm_up(rows: pl.DataFrame, before_step: int | None = None) -> pl.DataFrame:
    """The first steps, while they take more than twice the median."""
    steps = rows.group_by("step").agg(pl.col("step_ms").median()).sort("step")
    is_slow = pl.col("step_ms") > _WARM_UP_SLOWDOWN * pl.col("step_ms").median()
    is_early = pl.int_range(pl.len()) < min(_MOST_WARM_UP_STEPS, (steps.height + 1) // 4)
    is_early &= pl.lit(True) if before_step is None else pl.col("step") < before_step
    warm_up = steps.filter((~(is_slow & is_early)).cum_sum() == 0)
    return rows.join(warm_up, on="step", how="anti", maintain_order="left")
