"""A verdict is less sure where some of the input was lost: what is missing may have said otherwise."""

from collections import Counter
from dataclasses import replace

import polars as pl

from stallscope.analyzer import wording
from stallscope.analyzer.facts.job import Job
from stallscope.analyzer.rules.claims import Claim
from stallscope.parsers.lines.damage import UNFINISHED
from stallscope.parsers.lines.wraps import LOST_CHARACTER

_MESSAGES_IN_A_HEAP = 4


def discounted(job: Job, claim: Claim) -> Claim:
    if claim.cause == "inconclusive":
        return claim
    problems = job.run.table("problems")
    if len(lost := problems.filter(pl.col("lost"))["file"].unique().sort()):
        is_weak = claim.confidence == "low" or (claim.confidence == "medium" and _rests_on_silence(job, claim))
        note = f"Part of the input is lost ({wording.some_of(job.files[file] for file in lost)})."
        return replace(claim, confidence="low" if is_weak else "medium", summary=f"{claim.summary} {note}")
    may_lack_a_line = UNFINISHED in problems["problem"] and _rests_on_silence(job, claim)
    is_garbled = any(LOST_CHARACTER in event.text for event in job.last_errors.values())
    is_overstated = claim.confidence == "high" and (may_lack_a_line or is_garbled or _has_no_order(job))
    return replace(claim, confidence="medium") if is_overstated else claim


def _rests_on_silence(job: Job, claim: Claim) -> bool:
    """No line states it: not an error, a launcher's report, or a stall warning."""
    stating = {e.place for e in job.events if e.role != "victim" and e.topic not in ("leaving", "finished")}
    is_stated = (job.hang and job.hang.from_warnings) or any(cited.place in stating for cited in claim.evidence)
    return bool(claim.ranks) and not is_stated


def _has_no_order(job: Job) -> bool:
    """Messages on one line, whose breaks were lost, cannot be told from those that the job survived."""
    on_line = Counter((event.place.file, event.place.line) for event in job.events if event.role != "context")
    return max(on_line.values(), default=0) >= _MESSAGES_IN_A_HEAP
