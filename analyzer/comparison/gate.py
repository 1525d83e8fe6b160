"""Whether a diagnosis should fail a pipeline."""

from collections.abc import Collection
from dataclasses import dataclass

from stallscope.analyzer.result import REGRESSION, Confidence, Diagnosis
from stallscope.analyzer.rules import teardown

LEVELS = ("failure", "warning")
_CONFIDENCES = ("low", "medium", "high")
_NO_ENDING = "the input does not show how the job ended; give --exit-code"


@dataclass(frozen=True)
class Ruling:
    trips: bool
    reason: str | None = None


def rule_on(diagnosis: Diagnosis, fail_on: Collection[str], least: Confidence = "low") -> Ruling:
    """`fail_on` holds levels and causes."""
    verdict, is_unknown = diagnosis.verdict, diagnosis.job.outcome == "unknown"
    reason = _matched(diagnosis, fail_on)
    if reason and _CONFIDENCES.index(verdict.confidence) >= _CONFIDENCES.index(least):
        return Ruling(True, reason)
    if is_unknown and "warning" in fail_on:  # at any confidence: a log that just stops is no success
        return Ruling(True, _NO_ENDING)
    if reason:
        return Ruling(False, f"{reason}, but with only {verdict.confidence} confidence")
    return Ruling(
        False, f"could not tell whether the job failed: {_NO_ENDING}" if is_unknown and "failure" in fail_on else None
    )


def _matched(diagnosis: Diagnosis, fail_on: Collection[str]) -> str | None:
    cause, outcome = diagnosis.verdict.cause, diagnosis.job.outcome
    if cause in fail_on:
        return f"the cause is {cause}"
    if outcome in ("hung", "failed") and any(level in fail_on for level in LEVELS):
        return f"the job {outcome} ({cause})"
    if diagnosis.verdict.kind == teardown.KIND and any(level in fail_on for level in LEVELS):
        return "the job failed at teardown"
    if "warning" not in fail_on:
        return None
    if cause not in ("healthy", "inconclusive"):
        return f"the cause is {cause}"
    if diagnosis.stalls.warnings or any(finding.cause == "straggler" for finding in diagnosis.findings):
        return "a rank kept the others waiting"
    regressed = any(finding.kind.startswith(REGRESSION) for finding in diagnosis.findings)
    return "the run is worse than the baseline" if regressed else None
