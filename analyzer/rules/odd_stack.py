"""Stack dumps show one process elsewhere while the others wait."""

from collections.abc import Iterator

from stallscope.analyzer import wording
from stallscope.analyzer.facts.job import Job
from stallscope.analyzer.facts.stack_groups import OddStacks
from stallscope.analyzer.rules.claims import Cited, Claim

_DOING = {
    "data-loading": (
        "waiting for data",
        "Try num_workers=0, and synthetic data, to tell a stuck loader from slow storage.",
    ),
    "checkpoint": (
        "writing a checkpoint",
        "Check the file system that it writes to. If the write is only slow, raise the timeout.",
    ),
    "lock": ("waiting for a lock", "Find who holds the lock: a killed run can leave a lock file behind."),
    "evaluation": ("evaluating", "Evaluate on all ranks, or put a barrier with a long timeout after the evaluation."),
}


def described(stacks: OddStacks) -> tuple[str, tuple[Cited, ...], tuple[str, ...]]:
    """Where the odd process is, the lines that show it, and what to try."""
    first = stacks.odd[0]
    doing, step = _DOING.get(first.activity or "", ("", f"Look at what blocks in {first.where}."))
    pace = ", and has moved between two dumps, so it is slow rather than stuck" * first.has_moved
    evidence = (
        Cited(first.place, "its stack"),
        *(Cited(other.place, "where the others are") for other in stacks.others[:1]),
    )
    return f"{doing} in {first.where}{pace}".lstrip(), evidence, (step,)


def find(job: Job) -> Iterator[Claim]:
    if job.finish or (stacks := job.odd_stacks) is None:
        return
    first, (where, evidence, steps) = stacks.odd[0], described(stacks)
    pids = wording.some_of(str(stack.pid) for stack in stacks.odd if stack.pid)
    who = job.describe(stacks.ranks) if stacks.ranks else f"pid {pids}" if pids else "one process"
    others = (
        f"while {wording.counted(len(stacks.others), 'other')} stood in {stacks.others[0].where}"
        if stacks.others
        else ""
    )
    is_waited_for = any(stack.is_waiting for stack in stacks.others)
    yield Claim(
        cause="straggler",
        kind=first.activity or "stuck",
        summary=f"{wording.capitalized(who)} was {where}"
        + (f", {others}." if others else ". No other stack was given."),
        evidence=evidence,
        confidence="medium" if is_waited_for or (stacks.others and first.activity) else "low",
        ranks=stacks.ranks,
        hosts=tuple(sorted({stack.host for stack in stacks.odd if stack.host})),
        advice=steps,
        otherwise=None if stacks.ranks <= job.suspects and job.suspects else "contributing",
        usual_advice=False,
        is_hang=bool(stacks.others),
    )
