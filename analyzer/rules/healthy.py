"""The job was seen to finish, and nothing failed."""

from stallscope.analyzer.blame.confidence import Support
from stallscope.analyzer.evidence.model import Strength
from stallscope.analyzer.records.locations import Cited
from stallscope.analyzer.rules.claims import Case, Claim

_SUMMARIES = {
    "exit": "The job ran to its end.",
    "words": "The job ran to its end.",
    "words-alone": "The job says that it finished, but its step counter did not reach the total.",
    "teardown": "Every rank shut down normally.",
    "summary": "The log ends with a final summary.",
    "last-line": (
        "The last lines look like the end of a job. If the script had more work to do, it may have hung there."
    ),
}


def find(case: Case) -> Claim | None:
    if (completion := case.blame.completion) is None:
        return None
    summary = (
        _SUMMARIES.get(completion.shown_by) or f"Training reached {case.facts.progress.training.ends[-1].counted}."
    )
    summary = "The job exited with code 0." if case.facts.exit_code == 0 else summary
    advice = ("Check that the job has exited with code 0.",) if completion.strength is Strength.SUGGESTED else ()
    support = Support(completion.strength, completion.is_confirmed)
    return Claim(
        "healthy",
        "completed",
        summary,
        (Cited(completion.location, "a sign of the end"),),
        advice=advice,
        support=support,
    )
