"""An error that no catalogue entry explains: of one rank, of one host, or of the whole job."""

from stallscope.analyzer import wording
from stallscope.analyzer.blame.confidence import Support
from stallscope.analyzer.blame.nodes import Error
from stallscope.analyzer.evidence.model import Failure, Strength
from stallscope.analyzer.records.events import Event, cite
from stallscope.analyzer.records.locations import Cited
from stallscope.analyzer.result import CALLER
from stallscope.analyzer.rules.claims import Case, Claim, quoted

_AS_PINNED = "If this code worked before, install the package versions that were used then."
_WITH_ONE_PROCESS = "Run the job with one process under `python -m pdb`. The same error should show there."
_OF_THE_JOB = " So the cause is probably in the code, data or settings, not in one rank."
_ON_ONE_RANK = "Check what was different on that rank: its batch of data, its files, or a branch that the others skip."


def find(error: Error, case: Case) -> Claim:
    first, roster = error.first, case.facts.roster
    events, stack = [failure.event for failure in error.failures], first.stack
    if first.device_choice:
        summary = (
            f"{case.who(error.ranks)} found no GPU for the local rank. The host has fewer visible GPUs than ranks."
        )
        return Claim("gpu-binding", "no-such-gpu", summary, cite([first.device_choice]) + cite(events), error.ranks)
    line = (stack.own_line if stack else None) or first.event.detail
    there = f" at {line}" if line else ""
    checked = f" in `{stack.code.strip()}`" if stack and stack.code and first.event.says("bare-assertion") else ""
    what = f"{there}: {quoted(_whole_text(first.event, case) + checked)}."
    evidence = cite(events) + ((Cited(stack.location, CALLER),) if stack and stack.is_users else ())
    if error.spread == "host":
        host = roster.host_of(min(error.ranks)) or "one host"
        summary = (
            f"Every rank of {host} ({wording.name_ranks(error.ranks)}), and no other rank, failed with an error{what}"
        )
        step = "Compare that host with another: its packages, mounts, variables and files."
        return Claim(
            "rank-crash",
            "one-host",
            summary,
            evidence,
            error.ranks,
            advice=(step,),
            action="fix-setup",
            general_advice=(),
        )
    if error.spread == "job":
        who = case.everyone(error.printers)
        died = f"{who} failed with the same error" if error.printers else "The same error was raised several times"
        summary = f"{died}{what}{_OF_THE_JOB}"
        needs_peers = first.event.says("several-processes") or (stack is not None and stack.is_distributed)
        steps = _first_steps(line, first) + (() if needs_peers else (_WITH_ONE_PROCESS,))
        return Claim("rank-crash", "exception", summary, evidence, error.ranks, general_advice=steps, guess=_OF_THE_JOB)
    ties = [node for node in case.blame.ties if isinstance(node, Error) and node.ranks and error is case.blame.root]
    if ties and error.ranks:
        ranks = error.ranks.union(*(node.ranks for node in ties))
        summary = (
            f"{case.who(ranks)} failed with different errors, and the logs do not show which came first. One was{what}"
        )
        evidence = cite(events[:1]) + cite(node.first.event for node in ties)
        step = "Add the launcher's output to the input, or log with timestamps. Fix the error that came first."
        return Claim(
            "rank-crash",
            "exception",
            summary,
            evidence,
            ranks,
            general_advice=(step,),
            support=Support(Strength.SUGGESTED),
        )
    who = case.who(error.ranks or error.printers)
    has_died = first.event.is_uncaught or (error.is_final and case.facts.ending.has_failed and error is case.blame.root)
    steps = _first_steps(line, first) + ((_ON_ONE_RANK,) if len(error.ranks) == 1 and case.blame.hang else ())
    return Claim(
        "rank-crash",
        "exception",
        f"{who} {'failed with' if has_died else 'raised'} an error{what}",
        evidence,
        error.ranks,
        general_advice=steps,
        unknown_line=None if first.nature == "own" else first.event,
    )


def _first_steps(line: str | None, failure: Failure) -> tuple[str, ...]:
    stack = failure.stack
    if line and stack and stack.is_a_check:
        look = f"Read the check that failed at {line}, and correct the setting or the data that it refuses."
    elif stack and stack.library and not failure.event.says("coding-error"):
        call = f"the arguments of the call at {line}" if line else "the job's settings and data"
        look = f"Check {call} against the error message, which comes from the {stack.library} package."
    elif line:
        look = f"Check the values that {line} uses against the error message. Print them, or stop there in a debugger."
    else:
        look = "Search your code and its libraries for that error message, to see which check raised it."
    return (look, *other_version(failure)) if stack else (look, _AS_PINNED)


def other_version(failure: Failure) -> tuple[str, ...]:
    """For a library that broke, and did not refuse a call. Inside PyTorch, even that is mostly its caller's mistake."""
    stack = failure.stack
    if stack is None or stack.library in (None, "torch") or not failure.event.says("coding-error"):
        return ()
    return (
        f"The error was raised inside {stack.library}. If your call is right, install the version that your project "
        "pins, or the newest one.",
    )


def _whole_text(event: Event, case: Case) -> str:
    """A message that ends in a colon has its point on the next line."""
    marks = case.facts.progress.kinds_by(event.rank, event.location.file) if event.says("continued") else []
    following = (mark.text.strip() for mark in marks if mark.location.line == (event.location.line or 0) + 1)
    return " ".join([event.text.rstrip(), *following])
