"""The job was seen to finish, and nothing failed."""

from stallscope.analyzer.blame.confidence import Support
from stallscope.analyzer.facts.model import Basis
from stallscope.analyzer.printed.places import Cited
from stallscope.analyzer.rules.claims import Case, Claim


def find(case: Case) -> Claim | None:
    ending = case.facts.ending
    if ending.finish is None:
        return None
    advice: tuple[str, ...] = ()
    if case.facts.exit_code == 0:
        summary = "The job exited with code 0."
    elif ending.basis is Basis.STATED:
        summary = "The job ran to its end."
    elif ending.basis is Basis.INFERRED:
        summary = "The log ends as that of a finished job does, with a full counter, a summary or a clean-up."
    else:
        summary = "The job seems to have finished, by its last lines alone. If more work was to follow, it hung there."
        advice = ("Check that the job has exited, and with code 0.",)
    support = Support(ending.basis, ending.is_confirmed)
    return Claim("healthy", "completed", summary, (Cited(ending.finish),), advice=advice, support=support)
