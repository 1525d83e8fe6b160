"""The figures behind the charts, aggregated so that they are small at any job size."""

from stallscope.analyzer.diagnosis.judgement import Judged
from stallscope.analyzer.explore import (
    dumps,
    hardware,
    history,
    latencies,
    log_index,
    metrics,
    rank_states,
    standings,
    steps,
    waiting,
)
from stallscope.analyzer.explore.model import Details
from stallscope.analyzer.frameworks import pytorch
from stallscope.analyzer.result import Diagnosis

_MOST_RINGS = 4


def gather(attempts: list[Judged], diagnosis: Diagnosis) -> Details:
    job = attempts[diagnosis.verdict.attempt]
    ranks, rings = rank_states.read(job, diagnosis.verdict), hardware.rings(job, diagnosis)
    tags = job.case.facts.known_problems.context()
    return Details(
        rank_count=max(ranks.ranks, default=-1) + 1,
        is_pytorch=pytorch.is_used(job.output) or ("pytorch" in tags and "horovod" not in tags),
        is_horovod="horovod" in tags,
        outputs=_outputs(attempts),
        standings=standings.of_ranks(job, ranks, diagnosis.verdict),
        log_index=log_index.of_lines(attempts),
        history=history.of_ranks(job, ranks),
        waiting=waiting.who_waits(job, ranks, diagnosis.verdict),
        recorder=dumps.of_job(job, diagnosis),
        timelines=latencies.of_timelines(job, diagnosis),
        steps=steps.of_job(job),
        metrics=metrics.of_job(job),
        machines=hardware.machines(job, diagnosis),
        rings=rings[:_MOST_RINGS],
        rings_left_out=len(rings[_MOST_RINGS:]),
    )


def _outputs(attempts: list[Judged]) -> tuple[str, ...]:
    names = (
        job.output.files.locate(each.location.file, each.location.line)[0]
        for job in attempts
        for lines in (job.output.progress.recent, job.case.facts.failures, job.case.facts.exits)
        for each in lines
        if each.location.line
    )
    return tuple(sorted(set(names)))
