"""A rank finished cleanly while the others still needed it."""

from stallscope.analyzer import wording
from stallscope.analyzer.blame.nodes import Leaving
from stallscope.analyzer.rules.claims import Case, Claim, last_progress

_DID = {
    "skipped-training": "found its checkpoint at the last step and skipped training",
    "finished-first": "finished and exited",
    "silent": "exited with no error",
}
_RESTORE_TOGETHER = "Broadcast the restored step from rank 0, and let all ranks decide together whether to train."


def find(leaving: Leaving, case: Case) -> Claim:
    departure = leaving.departure
    is_one_of = departure.among and not leaving.ranks
    who = f"One of {wording.name_ranks(departure.among)}" if is_one_of else case.who(leaving.ranks)
    which = "" if is_one_of or leaving.ranks else " The logs do not show which rank it was."
    return Claim(
        cause="early-exit",
        kind=departure.kind,
        summary=f"{who} {_DID[departure.kind]}, while the other ranks still needed it.{which}",
        evidence=departure.evidence + last_progress(case.facts, leaving.ranks),
        ranks=leaving.ranks,
        advice=(_RESTORE_TOGETHER,) if departure.kind == "skipped-training" else (),
    )
