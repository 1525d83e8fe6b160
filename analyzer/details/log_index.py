"""Where each piece of the lines table begins and ends, and the worst that it holds."""

from stallscope.analyzer.details.model import LogIndex, LogPiece
from stallscope.analyzer.job import Job
from stallscope.analyzer.severity import LINE_KEY, Severities


def of_lines(job: Job) -> LogIndex:
    level = Severities(job.run).level
    rows = (
        piece.select(first=LINE_KEY.min(), last=LINE_KEY.max(), worst=level.max()).fill_null(0).collect().row(0)
        for piece in job.run.pieces("lines")
    )
    return LogIndex(job.processes.tags_are_ranks, tuple(LogPiece(*row) for row in rows))
