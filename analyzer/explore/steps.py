"""Step times for the charts, at a size that they can draw."""

import polars as pl

from stallscope.analyzer.diagnosis.judgement import Judged
from stallscope.analyzer.explore.model import StepDetails
from stallscope.analyzer.timing.model import PHASES, rank_of

_MOST_POINTS = 1500
_MOST_COLUMNS = 160
_MOST_WORKERS = 48


def of_job(job: Judged) -> StepDetails | None:
    if (paced := job.case.facts.paced) is None:
        return None
    times, named = paced.times, {*job.case.facts.slow_ranks, *(slow.worker for slow in paced.slow)}
    spread = times.workers[:: -(-len(times.workers) // _MOST_WORKERS)]
    workers = sorted([*sorted(named & set(times.workers)), *(w for w in spread if w not in named)][:_MOST_WORKERS])
    points, columns = (_slowest_of_each_stretch(times.by_step, most) for most in (_MOST_POINTS, _MOST_COLUMNS))
    grid = pl.DataFrame({"worker": workers}).join(columns.select("step"), how="cross", maintain_order="left_right")
    cells = grid.join(times.rows, on=["worker", "step"], how="left", maintain_order="left")
    rows = cells.partition_by("worker", maintain_order=True)
    return StepDetails(
        steps=tuple(points["step"]),
        step_ms=tuple(points["step_ms"].round(2)),
        ranks=tuple(map(rank_of, workers)),
        columns=tuple(columns["step"]),
        cells={
            figure: tuple(tuple(row[f"{figure}_ms"].round(2)) for row in rows)
            for figure in ("step", "own", *PHASES)
            if cells[f"{figure}_ms"].sum()
        },
    )


def _slowest_of_each_stretch(steps: pl.DataFrame, most: int) -> pl.DataFrame:
    """Taking every nth could skip all of a periodic pause."""
    stretch = pl.int_range(pl.len()) * most // pl.len()
    return steps.with_columns(stretch=stretch).sort("step_ms", "step").unique("stretch", keep="last").sort("step")
