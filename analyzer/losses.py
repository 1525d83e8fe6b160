"""A verdict is less sure where some of the input was lost: what is missing may have said otherwise."""

from collections import Counter
from dataclasses import replace

import polars as pl

from stallscope.analyzer import wording
from stallscope.analyzer.claims import Claim
from stallscope.analyzer.job import Job

_MESSAGES_IN_A_HEAP = 4


def discounted(job: Job, claim: Claim) -> Claim:
    if claim.cause == "inconclusive":
        return claim
    lost = job.run.table("problems").filter(pl.col("lost"))["file"].unique().sort()
    if lost.is_empty():
        return replace(claim, confidence="medium") if claim.confidence == "high" and _has_no_order(job) else claim
    quoted = {
        event.place for event in job.events if event.role not in ("victim", "context") or event.topic == "exception"
    }
    by_silence = not (job.hang and job.hang.from_warnings) and not any(c.place in quoted for c in claim.evidence)
    return replace(
        claim,
        confidence="low" if claim.confidence == "low" or (claim.confidence == "medium" and by_silence) else "medium",
        summary=f"{claim.summary} Part of the input is lost ({wording.some_of(job.files[file] for file in lost)}).",
    )


def _has_no_order(job: Job) -> bool:
    """Messages on one line, whose breaks were lost, cannot be told from those that the job survived."""
    on_line = Counter((event.place.file, event.place.line) for event in job.events if event.role != "context")
    return max(on_line.values(), default=0) >= _MESSAGES_IN_A_HEAP
