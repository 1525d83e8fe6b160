"""The figures behind the charts, aggregated so that they are small at any job size."""

from stallscope.analyzer.diagnosis.judgement import Judged
from stallscope.analyzer.explore import hardware, history, latencies, log_index, waiting
from stallscope.analyzer.explore.model import Details
from stallscope.analyzer.result import Diagnosis
from stallscope.analyzer.stacks import pytorch


def gather(job: Judged, diagnosis: Diagnosis) -> Details:
    return Details(
        rank_count=len(job.roster.ranks),
        is_pytorch=pytorch.is_used(job.output),
        stacks=waiting.by_stack(job),
        log_index=log_index.of_lines(job),
        history=history.of_ranks(job),
        waiting=waiting.who_waits(job),
        timelines=latencies.of_timelines(job, diagnosis),
        machines=hardware.machines(job, diagnosis),
        rings=hardware.rings(job, diagnosis),
    )
