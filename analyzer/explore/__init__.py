"""The figures behind the charts, aggregated so that they are small at any job size."""

from stallscope.analyzer.diagnosis.verdict import Judged
from stallscope.analyzer.explore import hardware, history, latencies, log_index, waiting
from stallscope.analyzer.explore.model import Details
from stallscope.analyzer.result import Diagnosis


def gather(chosen: Judged, diagnosis: Diagnosis) -> Details:
    job = chosen.job
    return Details(
        rank_count=len(job.ranks),
        is_pytorch=job.is_pytorch,
        stacks=waiting.by_stack(job),
        log_index=log_index.of_lines(job),
        history=history.of_ranks(job, chosen.root),
        waiting=waiting.who_waits(job, chosen.root.ranks),
        timelines=latencies.of_timelines(job, diagnosis),
        machines=hardware.machines(job, diagnosis),
        rings=hardware.rings(job, diagnosis),
    )
