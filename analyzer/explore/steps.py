"""Step times for the charts, at a size that they can draw."""

import polars as pl

from stallscope.analyzer.diagnosis.judgement import Judged
from stallscope.analyzer.explore.model import StepDetails
from stallscope.analyzer.timing.model import PHASES, rank_of

_FEWEST_COLUMNS, _MOST_COLUMNS = 8, 160
_MOST_CELLS = 300_000
_MOST_ROWS = 48


def of_job(job: Judged) -> StepDetails | None:
    """Every rank has cells, since the reader can choose any. So a wide job has fewer columns."""
    if (paced := job.case.facts.paced) is None:
        return None
    times, workers = paced.times, paced.times.workers
    figures = [figure for figure in ("step", "own", *PHASES) if times.by_worker[f"{figure}_ms"].sum()]
    width = max(_FEWEST_COLUMNS, min(_MOST_COLUMNS, _MOST_CELLS // max(1, len(workers) * len(figures))))
    points, columns = times.slowest_steps(), times.slowest_steps(width)
    grid = pl.DataFrame({"worker": workers}).join(columns.select("step"), how="cross", maintain_order="left_right")
    cells = grid.join(
        times.rows.unique(["worker", "step"], keep="first"), on=["worker", "step"], how="left", maintain_order="left"
    )
    rows = {worker: row for row, worker in enumerate(workers)}
    named = [*sorted(job.claim.ranks), *(slow.worker for slow in paced.slow), *sorted(job.case.facts.slow_ranks)]
    first = list(dict.fromkeys(rows[worker] for worker in named if worker in rows))[: _MOST_ROWS * 3 // 4]
    others = [row for row in rows.values() if row not in first]
    return StepDetails(
        steps=tuple(points["step"]),
        step_ms=tuple(points["step_ms"].round(2)),
        is_thinned=points.height < times.by_step.height,
        ranks=tuple(map(rank_of, workers)),
        usual_rows=tuple(sorted([*first, *others[:: -(-len(others) // (_MOST_ROWS - len(first))) or 1]])),
        columns=tuple(columns["step"]),
        cells={
            figure: tuple(map(tuple, cells[f"{figure}_ms"].round(2).reshape((len(workers), -1)).to_list()))
            for figure in figures
        },
    )
