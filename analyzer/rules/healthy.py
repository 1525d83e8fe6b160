"""The job was seen to finish, and nothing failed."""

from stallscope.analyzer.blame.confidence import Support
from stallscope.analyzer.facts.model import Basis
from stallscope.analyzer.printed.places import Cited
from stallscope.analyzer.rules.claims import Case, Claim


def find(case: Case) -> Claim | None:
    ending = case.facts.ending
    if ending.finish is None:
        return None
    if case.facts.exit_code == 0:
        summary = "The job exited with code 0."
    elif ending.is_announced:
        summary = "The job ran to its end."
    else:
        summary = "The log ends as that of a finished job does, with a full step counter or a closing summary."
    support = Support(Basis.STATED if ending.is_announced else Basis.INFERRED, ending.is_confirmed)
    return Claim("healthy", "completed", summary, (Cited(ending.finish),), support=support)
