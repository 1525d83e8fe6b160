"""The job hangs or fails when processes that had shut their communication down set it up again."""

from stallscope.analyzer import wording
from stallscope.analyzer.blame.nodes import Reinit
from stallscope.analyzer.rules.claims import Case, Claim


def find(reinit: Reinit, case: Case) -> Claim:
    ranks, second = reinit.ranks, reinit.second_init
    summary = "The job shut down and initialized again in the same processes. Training never started after that."
    return Claim(
        cause="reinit-hang",
        kind="rank-absent" if ranks else "second-init",
        summary=f"{summary} {second.description}".rstrip(),
        evidence=second.evidence,
        ranks=ranks,
        advice=(f"Check that {wording.name_ranks(ranks)} initializes again like the others.",) if ranks else (),
    )
