"""`stallscope run --kill-after` ended the job. The verdict says so, since the log then shows only a signal."""

from msgspec.structs import replace

from stallscope.analyzer.records.locations import Cited
from stallscope.analyzer.rules.claims import Case, Claim


def added_to(claim: Claim, case: Case) -> Claim:
    if (location := case.reported.ended_by_run) is None:
        return claim
    is_cited = any(each.location == location for each in claim.evidence)
    return replace(
        claim,
        summary=f"{claim.summary} stallscope then ended the job, because of --kill-after.",
        evidence=claim.evidence if is_cited else (*claim.evidence, Cited(location, "stallscope ends the job")),
    )
