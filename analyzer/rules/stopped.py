"""The job, or one of its ranks, was ended from outside."""

from collections.abc import Iterator

from stallscope.analyzer import wording
from stallscope.analyzer.facts.exits import SIGHUP, SIGINT, SIGKILL, SIGTERM, STOP_SIGNALS, Exit, ranks_of
from stallscope.analyzer.facts.job import Job
from stallscope.analyzer.rules import advice
from stallscope.analyzer.rules.claims import Cited, Claim, cite
from stallscope.analyzer.who.torchrun import FIRST_FAILURE

_NAMES = {SIGHUP: "SIGHUP", SIGINT: "SIGINT", SIGKILL: "SIGKILL", SIGTERM: "SIGTERM"}
_OOM_OR_NOT = (
    "SIGKILL is often the OOM killer, but alone does not prove it: run `dmesg -T | grep -i 'killed process'` on that "
    "host."
)


def absent_rank_killed(job: Job) -> Iterator[Claim]:
    """The rank that the others miss was torchrun's first failure, so it was dead before any of them gave up."""
    first = job.exits[0] if job.exits else None
    is_first_failure = first is not None and first.event.message.id == FIRST_FAILURE and not job.is_cleaned_up(first)
    if first and is_first_failure and first.signal == SIGKILL and job.suspects and first.ranks == job.suspects:
        yield _killed(job, SIGKILL, [first], first.ranks)


def one_rank_killed(job: Job) -> Iterator[Claim]:
    """The first process to end got a signal. Later ones are the launcher cleaning up."""
    first = job.exits[0] if job.exits else None
    if first is None or first.signal not in _NAMES or job.is_aftermath(first.event):
        return
    if any(event.topic == "timeout" and event.place.is_before(first.event.place) for event in job.victims):
        return
    # A signal to the whole job reaches its ranks in any order.
    is_singled_out = job.on("cleanup", "stopping-worker") or first.event.message.id == "launchers.mpirun-signal"
    if (first.signal != SIGKILL and not is_singled_out) or first.ranks & job.victim_ranks:
        return
    same = [ended for ended in job.exits if ended.signal == first.signal and not job.is_cleaned_up(ended)] or [first]
    ranks = ranks_of(same) - job.victim_ranks
    if len(ranks) > 1 and ranks == job.ranks:
        ranks = frozenset()
    yield _killed(job, first.signal, same, ranks)


def _killed(job: Job, signal: int, same: list[Exit], ranks: frozenset[int]) -> Claim:
    name = _NAMES[signal]
    return Claim(
        cause="killed",
        kind=name.lower(),
        summary=f"{wording.capitalized(job.describe(ranks))} was ended by {name}, and printed no error of its own.",
        evidence=tuple(Cited(ended.event.place) for ended in same[:2]),
        confidence="medium" if ranks else "low",
        ranks=ranks,
        advice=(_OOM_OR_NOT,) if signal == SIGKILL else (),
        action="collect" if signal == SIGKILL else None,
    )


def from_outside(job: Job) -> Iterator[Claim]:
    hang = job.hang
    if job.stuck_transfer or (hang and (hang.source == "calls" or (hang.from_warnings and hang.standoff is None))):
        return  # it was already hung
    if stop := job.stop:
        silence = job.progress.latest.place.seconds_until(stop.place) if job.progress.latest else None
        was_training = silence is not None and 0 <= silence < 120
        doubt = "" if was_training else " The input does not show whether it was still training then."
        steps = [
            stop.message.advice,
            None
            if was_training
            else "Compare the time of the last step with that of the kill: a hang can end this way too.",
        ]
        yield Claim(
            cause="killed",
            kind=stop.message.kind or "signal",
            summary=stop.message.meaning + doubt,
            evidence=cite([stop])
            + tuple(Cited(mark.place, "the last progress") for mark in [job.progress.latest] if mark),
            confidence="high" if was_training else "medium",
            advice=tuple(filter(None, steps)),
            otherwise="consequence",
        )
    elif job.exits and (signal := job.exits[0].signal) in STOP_SIGNALS:
        name = _NAMES[signal]
        yield Claim(
            cause="killed",
            kind=name.lower(),
            summary=(
                f"The job was sent {name}, and no rank had an error of its own. Which rank ended first means nothing."
            ),
            evidence=tuple(Cited(ended.event.place) for ended in job.exits[:2]),
            advice=() if job.progress.recent else (advice.dump_stacks(job, frozenset()),),
        )
