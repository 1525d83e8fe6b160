"""A verdict in a few words. The text is in headlines.toml."""

from functools import cache
from importlib.resources import files

import rtoml

from stallscope.analyzer import wording
from stallscope.analyzer.diagnosis.judgement import NO_FAULT
from stallscope.analyzer.result import Confidence
from stallscope.analyzer.rules.claims import Claim


@cache
def all_headlines() -> dict[str, dict[str, str]]:
    return rtoml.loads((files("stallscope.analyzer.diagnosis") / "headlines.toml").read_text(encoding="utf-8"))


def of_cause(cause: str) -> str:
    """In words, for a job of which nothing else is known."""
    return all_headlines().get(cause, {}).get("job", f"The job had a problem: {cause}")


def headline(claim: Claim, confidence: Confidence) -> str:
    """One sentence with no full stop. A guess is worded as one, since many read no further."""
    if claim.cause == "healthy" and confidence == "low":
        return "The job seems to have finished"
    entry = all_headlines().get(f"{claim.cause}/{claim.kind}") or all_headlines().get(claim.cause or "")
    if entry is None:  # a site's own cause
        return of_cause(claim.cause or "")
    who = wording.name_or_count_ranks(claim.ranks) if claim.ranks else ""
    text = entry.get("ranks" if who else "job", entry["job"]).format(who=who, Who=wording.capitalized(who))
    is_a_guess = confidence == "low" and claim.cause not in NO_FAULT
    return f"Possible cause: {text}" if is_a_guess else text
