"""The job hangs or fails in a second hvd.init() of processes that had shut Horovod down."""

from collections.abc import Iterator

from stallscope.analyzer import wording
from stallscope.analyzer.facts.job import Job
from stallscope.analyzer.rules.claims import Cited, Claim, cite


def find(job: Job) -> Iterator[Claim]:
    if job.finish or job.is_elastic:
        return
    timeouts = job.on("rendezvous-timeout")
    evidence: tuple[Cited, ...]
    if job.start.reason == "re-init" and job.start.cited:
        if job.progress.went_on_after(job.start.cited) or (job.stop and not job.hang and job.progress.recent):
            return
        evidence = (Cited(job.start.cited, "a second round begins here"),)
    elif timeouts and job.progress.began_before(timeouts[0].place):
        # There is a rendezvous only in init, and the job had trained before it.
        evidence = tuple(Cited(mark.place, "the job had trained") for mark in job.progress.recent[-1:])
    else:
        return
    ranks = frozenset().union(*(event.ranks for event in timeouts)) - {event.rank for event in timeouts} or job.suspects
    summary = "Horovod was shut down and initialised again in the same process, and the second round never got going."
    if ranks:
        summary += f" The others waited for {job.describe(ranks)}."
    if job.hang and job.hang.from_warnings:
        evidence += (Cited(job.hang.start, "the stall"),)
    if not timeouts and not job.hang and job.progress.latest:
        evidence += (Cited(job.progress.latest.place, "the last progress: it stops at its first step"),)
        if job.previous and not job.previous.communicators.is_empty() and job.communicators.is_empty():
            summary += " NCCL was set up in the first round only."
    yield Claim(
        cause="reinit-hang",
        kind="rank-absent" if ranks else "second-init",
        summary=summary,
        evidence=evidence + cite(timeouts),
        confidence="medium" if timeouts or job.hang or job.progress.recent else "low",
        ranks=ranks,
        advice=(f"Check that {wording.name_ranks(ranks)} calls hvd.init() again like the others.",) if ranks else (),
        is_hang=True,
    )
