"""Where each piece of the lines table begins and ends, and the worst that it holds."""

from stallscope.analyzer.explore.model import LogIndex, LogPiece
from stallscope.analyzer.explore.severity import LINE_KEY, Severities
from stallscope.analyzer.facts.job import Job


def of_lines(job: Job) -> LogIndex:
    level = Severities(job.run).level
    rows = (
        piece.select(first=LINE_KEY.min(), last=LINE_KEY.max(), worst=level.max()).fill_null(0).collect().row(0)
        for piece in job.run.pieces("lines")
    )
    return LogIndex(job.processes.tags_are_ranks, tuple(LogPiece(*row) for row in rows))
