"""Step times from a Horovod timeline. A rank waits for as long as the step's negotiations last, less its own delay."""

import polars as pl

from stallscope.analyzer.timing.measure import Measured
from stallscope.analyzer.timing.model import StepTimes

_MOST_ROWS = 200_000


def read(measured: Measured, file: int) -> StepTimes:
    """Where the cache hides the ticks, the ranks cannot be told apart."""
    ranks = [each.rank for each in measured.timing.ranks] if measured.late or not measured.hidden else []
    workers = pl.DataFrame({"worker": ranks or [-1]})
    steps = measured.steps.gather_every(measured.steps.height * workers.height // _MOST_ROWS + 1)
    delays = measured.costs.select(pl.col("step").cast(pl.Int64), "cost", worker=pl.col("rank").cast(pl.Int64))
    own = pl.col("step_ms") - pl.col("waiting_ms")
    rows = (
        steps.join(workers, how="cross")
        .join(delays, on=["step", "worker"], how="left")
        .with_columns(waiting_ms=(pl.col("waiting_ms") - pl.col("cost").fill_null(0) / 1000).clip(0, "step_ms"))
        .with_columns(own_ms=own, other_ms=own, file=file)
    )
    return StepTimes("timeline", StepTimes.rows_of(rows))
