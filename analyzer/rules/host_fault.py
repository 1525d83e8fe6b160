"""The kernel or nvidia-smi reports trouble. How far it outranks the job's own errors depends on its tie to the job."""

from collections.abc import Iterator
from dataclasses import replace

from stallscope.analyzer.facts.host_trouble import troubles
from stallscope.analyzer.facts.job import Job
from stallscope.analyzer.rules.claims import Claim


def tied_to_the_job(job: Job) -> Iterator[Claim]:
    yield from (trouble.claim for trouble in troubles(job) if trouble.is_severe and trouble.tie == "tied")


def severe(job: Job) -> Iterator[Claim]:
    """Enough to explain a job that offers no error of its own."""
    yield from (trouble.claim for trouble in troubles(job) if trouble.is_severe and trouble.tie == "possible")


def remaining(job: Job) -> Iterator[Claim]:
    for trouble in troubles(job):
        if trouble.tie == "unrelated":
            yield replace(trouble.claim, role="contributing" if trouble.is_severe and job.finish else "harmless")
        elif not trouble.is_severe:
            # Jobs leave Xids of their own bugs behind, so one that is not tied to this job is anyone's.
            is_anyones = trouble.claim.cause == "rank-crash" and trouble.tie != "tied"
            needs_a_cause = (job.has_failed_or_hung and not is_anyones) or not trouble.has_log
            yield trouble.claim if needs_a_cause else replace(trouble.claim, role="contributing")
