"""The two tables that end a report on many jobs."""

from dataclasses import dataclass

from stallscope.analyzer.comparison.survey import Offender
from stallscope.analyzer.wording import some_of
from stallscope.app import phrases
from stallscope.app.reports.contents import Contents


@dataclass(frozen=True)
class Table:
    title: str
    headings: tuple[str, ...]
    rows: list[tuple[str, ...]]
    when_empty: str = ""


def tables(contents: Contents) -> list[Table]:
    verdicts: list[tuple[str, ...]] = [
        (job.name, job.diagnosis.job.outcome, v.cause, v.confidence, phrases.culprit(v, unknown=""))
        for job in contents.jobs
        for v in [job.diagnosis.verdict]
    ]
    verdicts += [(each.path, "not read", "", "", each.error) for each in contents.unreadable]
    offenders: list[tuple[str, ...]] = [
        (each.host or "unknown", _gpu(each), str(each.count), some_of(each.causes), some_of(each.paths))
        for each in contents.survey.repeat_offenders
    ]
    return [
        Table("Verdicts", ("Job", "Outcome", "Cause", "Confidence", "Culprit"), verdicts),
        Table("At fault more than once", ("Host", "GPU", "Times", "Causes", "Jobs"), offenders, "No host or GPU."),
    ]


def _gpu(offender: Offender) -> str:
    gpu = offender.gpu
    return (gpu.uuid or gpu.bus_id or f"GPU {gpu.index}") if gpu else "any"
