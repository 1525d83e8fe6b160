"""Wording that every report shares."""

from dataclasses import replace

from stallscope.analyzer import Diagnosis
from stallscope.analyzer.comparison.changes import REGRESSION
from stallscope.analyzer.result import Clues, Evidence, Input, Link, Verdict
from stallscope.analyzer.wording import capitalized, counted, name_ranks, some_of

_MOST_PROBLEMS = 8


def culprit(verdict: Verdict, unknown: str = "the input does not single out a rank") -> str:
    gpus = [
        " ".join(filter(None, ["GPU", None if gpu.index is None else str(gpu.index), gpu.bus_id and f"({gpu.bus_id})"]))
        for gpu in verdict.culprit_gpus
    ]
    parts = [name_ranks(verdict.culprit_ranks) if verdict.culprit_ranks else "", some_of(verdict.culprit_hosts)]
    named = ", ".join(filter(None, [*parts, some_of(gpus, 2) if len(verdict.culprit_hosts) < 2 else ""]))
    return named or ("" if verdict.cause == "healthy" else unknown)


def job(diagnosis: Diagnosis) -> str:
    job, stalls = diagnosis.job, diagnosis.stalls
    parts: list[str] = ["outcome unknown" if job.outcome == "unknown" else job.outcome]
    if job.world_size:
        parts.append(counted(job.world_size, "rank"))
    if len(diagnosis.attempts) > 1:
        parts.append(f"attempt {diagnosis.verdict.attempt + 1} of {len(diagnosis.attempts)}")
    if stalls.warnings:
        listing = f" listing {name_ranks(stalls.missing_ranks)}" if stalls.missing_ranks else ""
        parts.append(counted(stalls.warnings, "stall warning") + listing)
    return ", ".join(parts)


def is_in_a_dump(evidence: Evidence) -> bool:
    """A dump's times count from 1970, and a timeline's from its start."""
    return not evidence.line and (evidence.time is None or evidence.time > 1e9)


def where(evidence: Evidence) -> str:
    if is_in_a_dump(evidence):
        return evidence.file
    return f"{evidence.file}:{evidence.line}" if evidence.line else f"{evidence.file} at {evidence.time or 0:.3f} s"


def problems(diagnosis: Diagnosis) -> list[str]:
    found = [
        f"{each.file}{f':{problem.line}' if problem.line else ''}: {problem.text}"
        for each in diagnosis.inputs
        if not each.skipped
        for problem in each.problems
    ]
    more = len(found) - _MOST_PROBLEMS
    return found[:_MOST_PROBLEMS] + [f"and {counted(more, 'more problem')}, listed in the JSON report"] * (more > 0)


def skipped(inputs: tuple[Input, ...]) -> str:
    names = [each.file for each in inputs if each.skipped]
    return f"Skipped {counted(len(names), 'file')} that no job printed: {some_of(names, 5)}." if names else ""


def reached(diagnosis: Diagnosis) -> str:
    step, saved = diagnosis.reached.step, diagnosis.reached.last_checkpoint
    return "; ".join(filter(None, [step, f"last checkpoint at {where(saved)}" if saved else None]))


def suspects(verdict: Verdict) -> str:
    return "; then ".join(f"{name_ranks(each.ranks)} ({each.reason.rstrip('.')})" for each in verdict.suspects)


def link(each: Link) -> str:
    who = name_ranks(each.ranks) if each.ranks else "other ranks"
    places = (f" in {place}" for place in (each.call, each.group) if place)
    return f"{capitalized(who)}: {each.state}{''.join(places)}"


def facts(diagnosis: Diagnosis) -> list[tuple[str, str]]:
    """The labelled lines under the summary."""
    verdict = diagnosis.verdict
    found = {
        "Worse": " ".join(each.summary for each in diagnosis.findings if each.kind.startswith(REGRESSION)),
        "Culprit": culprit(verdict),
        "Suspects": suspects(verdict),
        "Job": job(diagnosis),
        "Reached": reached(diagnosis),
    }
    return [(label, text) for label, text in found.items() if text]


def cache_hides_who_is_late(diagnosis: Diagnosis) -> bool:
    return any(finding.kind == "hidden-by-cache" for finding in diagnosis.findings)


def runner_up(verdict: Verdict) -> str:
    other = verdict.runner_up
    return f"{other.cause}. This would decide: {other.decided_by[0].lower()}{other.decided_by[1:]}" if other else ""


def clues(found: Clues | None) -> list[tuple[str, list[Evidence]]]:
    """Headings, each with its lines."""
    if found is None:
        return []
    suspects = name_ranks(found.suspects)
    last = [
        replace(each.line, note=name_ranks(each.ranks) + (f", after {each.step}" if each.step else ""))
        for each in found.last_words
    ]
    parts = [
        (f"Only {suspects} printed", list(found.only_suspects)),
        (f"All but {suspects} printed", list(found.all_but_suspects)),
        ("Last words", last),
    ]
    return [part for part in parts if part[1]]
