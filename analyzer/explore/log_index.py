"""Where each piece of the lines table begins and ends, and the worst that it holds."""

from stallscope.analyzer.diagnosis.judgement import Judged
from stallscope.analyzer.explore.model import LogIndex, LogPiece
from stallscope.analyzer.printed.severity import LINE_KEY, Severities


def of_lines(job: Judged) -> LogIndex:
    level = Severities(job.output.run).level
    rows = (
        piece.select(first=LINE_KEY.min(), last=LINE_KEY.max(), worst=level.max()).fill_null(0).collect().row(0)
        for piece in job.output.run.pieces("lines")
    )
    return LogIndex(job.roster.processes.tags_are_ranks, tuple(LogPiece(*row) for row in rows))
