"""Wording that every report shares."""

from collections.abc import Sequence

from stallscope.analyzer import Diagnosis
from stallscope.analyzer.result import (
    Accounting,
    Evidence,
    GpuId,
    Input,
    SeenBefore,
    Verdict,
)
from stallscope.analyzer.wording import amount, counted, duration, name_ranks, some_of

_MOST_PROBLEMS = 8
_LEAST_GPU_HOURS = 1  # that are worth a line


def culprit(verdict: Verdict) -> str:
    return blamed(verdict.culprit_ranks, verdict.culprit_hosts, verdict.culprit_gpus)


def blamed(ranks: Sequence[int], hosts: Sequence[str], gpus: Sequence[GpuId]) -> str:
    who = " on ".join(filter(None, [name_ranks(ranks) if ranks else "", some_of(hosts)]))
    return ", ".join(filter(None, [who, some_of(map(gpu, gpus), 2) if len(hosts) < 2 else ""]))


def gpu(each: GpuId) -> str:
    return " ".join(
        filter(None, ["GPU", None if each.index is None else str(each.index), each.bus_id and f"({each.bus_id})"])
    )


def days(first: str, last: str) -> str:
    return first[:10] + f" to {last[5 if first[:4] == last[:4] else 0 : 10]}" * (first[:10] != last[:10])


def cost(job: Accounting) -> str:
    if job.gpu_hours is None or not job.gpus or job.gpu_hours < _LEAST_GPU_HOURS:
        return ""
    spent = {"hung": job.hung_seconds, "since the last checkpoint": job.seconds_since_checkpoint}
    parts = [f"{amount(job.gpu_hours)} GPU-hours ({counted(job.gpus, 'GPU')} for {duration(job.elapsed_seconds or 0)})"]
    return "; ".join(parts + [f"{duration(seconds)} {how}" for how, seconds in spent.items() if seconds])


def seen_before(seen: SeenBefore | None) -> str:
    return (
        f"before, in {counted(seen.count, 'run')} of this store ({days(seen.first_seen, seen.last_seen)})"
        if seen
        else ""
    )


def job(diagnosis: Diagnosis) -> str:
    job, stalls = diagnosis.job, diagnosis.stalls
    parts: list[str] = [] if job.outcome == "unknown" else [job.outcome]
    if job.world_size:
        parts.append(counted(job.world_size, "rank"))
    if len(diagnosis.attempts) > 1:
        is_last = diagnosis.verdict.attempt + 1 == len(diagnosis.attempts)
        parts.append(f"{'the last' if is_last else 'an earlier one'} of several runs in the logs")
    if stalls.warnings:
        listing = f" listing {name_ranks(stalls.missing_ranks)}" if stalls.missing_ranks else ""
        parts.append(counted(stalls.warnings, "stall warning") + listing)
    return ", ".join(parts)


def is_cited(line: Evidence, verdict: Verdict) -> bool:
    """Whether the verdict quotes that line, under whatever note."""
    return any((each.file, each.line, each.time) == (line.file, line.line, line.time) for each in verdict.evidence)


def is_in_a_dump(evidence: Evidence) -> bool:
    """A dump's times count from 1970, and a timeline's from its start."""
    return not evidence.line and (evidence.time is None or evidence.time > 1e9)


def where(evidence: Evidence) -> str:
    if is_in_a_dump(evidence):
        return evidence.file
    if evidence.line:
        return f"{evidence.file}:{evidence.line}"
    return f"{evidence.file} at {evidence.time or 0:.3f} s" if evidence.text else evidence.file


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
    """Python files are no logs either, but they are read as source."""
    names = [each.file for each in inputs if each.skipped and not each.file.endswith(".py")]
    return f"Skipped {counted(len(names), 'file')} (not a job's output): {some_of(names, 5)}." if names else ""


def cache_hides_who_is_late(diagnosis: Diagnosis) -> bool:
    return any(finding.kind == "hidden-by-cache" for finding in diagnosis.findings)
