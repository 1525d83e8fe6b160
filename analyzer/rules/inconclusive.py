"""The input cannot say. Then the report says what a person should read first, and whom to suspect."""

from collections.abc import Iterator

import polars as pl
from msgspec.structs import replace

from stallscope.analyzer import commands, wording
from stallscope.analyzer.blame import elimination
from stallscope.analyzer.blame.confidence import Support
from stallscope.analyzer.blame.nodes import Hang
from stallscope.analyzer.catalogue.steps import Step
from stallscope.analyzer.evidence import wait_graph
from stallscope.analyzer.evidence.exits import SIGTERM, how_it_ended
from stallscope.analyzer.evidence.model import Stall, Strength, Trait
from stallscope.analyzer.records.events import Event, cite, one_of_each
from stallscope.analyzer.records.locations import Cited, Location
from stallscope.analyzer.records.sampled_lines import SampledLine
from stallscope.analyzer.rules.claims import OF_A_CUT_OFF, Case, Claim, dump_stacks, name_calls, quoted
from stallscope.analyzer.rules.death import last_words
from stallscope.parsers.lines.signs import has

_LAST_LINES = 5
_AT_A_PHASE = {
    "checkpoint": "The last line is about a checkpoint. With sharded parameters, call `state_dict()` "
    "or the framework's save on every rank, even if only one writes. Check the file system too.",
    "evaluation": "The last line is about an evaluation. If it gathers results, run it on every rank, with the "
    "same number of batches.",
}
_ASK_HOW = (
    "Check whether the job is still running. If it has ended, run stallscope again with `--exit-code N`, where N is "
    "the job's exit code."
)


def of_a_hang(hang: Hang, case: Case) -> Claim:
    waiting = hang.waiting
    for stall in (stall for stall in waiting.stalls if stall.description):
        if stall.shows == "all-arrived":
            summary = f"{stall.description} No rank is missing, so the hang is in the network or on a GPU."
            return _claim(case, "transfer-hung", summary, (Cited(stall.location, "never ends"),))
        step = "Run stallscope on the whole log. The missing ranks are listed below the warning's first line."
        return _claim(case, "no-rank-list", stall.description, (Cited(stall.location),), step)
    if waits := [wait for wait in waiting.waits if wait.call.name and not wait.is_assumed]:
        ready = wait_graph.waiting(waits)
        who = wording.capitalized(wording.name_ranks(ready)) if ready else "Some ranks"
        waited = f"{who} waited in {wording.some_of(name_calls((wait.call,)) for wait in waits)}."
        kind, why = _why_nobody_is_named(hang, case, len({wait.call for wait in waits}))
        return _claim(case, kind, f"{waited} {why}", (Cited(waits[0].location, "a rank that waited"),))
    for stall in (stall for stall in waiting.stalls if stall.shows == "no-progress"):
        return _stood_still(stall, case)
    if silence := waiting.silence:
        summary = (
            f"The job {'had' if silence.is_long else 'seems to have'} hung before it was ended. It printed nothing for "
            f"{wording.duration(silence.seconds)}, and before that its steps were at most "
            f"{wording.duration(silence.interval or 0)} apart."
        )
        if silence.may_be_a_time_zone:
            summary = (
                f"The scheduler ended the job {wording.duration(silence.seconds)} after the last "
                "line. Either the job had hung for that long, or it logs in another time zone and was still training."
            )
        both = (Cited(silence.since, "the last output"), Cited(silence.until, "the end"))
        steps = [_AT_A_PHASE[phase.kind] for phase in case.facts.phases[-1:] if phase.kind in _AT_A_PHASE]
        return _claim(case, "silent-hang", summary, both, *steps, dump_stacks(case.facts, frozenset()))
    events = [each.event for each in waiting.peer_errors]
    first = waiting.peer_errors[0] if events else None
    meaning = (
        first.event.meaning
        if first and first.is_known
        else "These errors usually come from ranks that waited for another rank."
    )
    _, why = _why_nobody_is_named(hang, case, 1) if waiting.ranks else ("", "")
    advice = [step for event in one_of_each(events) for step in event.advice]
    stack = (Cited(first.stack.location, "where it waited"),) if first and first.stack and first.stack.is_users else ()
    evidence = cite(events) + stack or tuple(Cited(stall.location) for stall in waiting.stalls[:1])
    return _claim(case, "only-victims", f"{meaning} {why}".rstrip(), evidence, *advice)


def _stood_still(stall: Stall, case: Case) -> Claim:
    stacks, evidence = case.facts.stacks, [Cited(stall.location, "the hang is detected")]
    summary = f"The job made no progress for {wording.duration(stall.seconds or 0)}."
    step = dump_stacks(case.facts, frozenset())
    if stall.collected_in:
        step = commands.advice(
            "Run `stallscope diagnose {dir}`. That folder has the state of the processes during the hang.",
            dir=stall.collected_in,
        )
    if locations := {stack.where: stack.location for stack in stacks}:
        who = "Its process was" if len(stacks) == 1 else f"The {len(stacks)} processes that were checked were"
        summary += f" {who} in {wording.some_of(locations)}."
        evidence += [Cited(location, "a stack") for location in list(locations.values())[:3]]
        step = f"Find out what blocks in {wording.some_of(locations)}."
        if all(stack.waits_in for stack in stacks):
            step = (
                "All of them are waiting. Look for a rank that was not checked or has exited. Then check the network."
            )
    return _claim(case, "silent-hang", summary, tuple(evidence), step)


def without_a_failure(case: Case) -> Claim:
    facts = case.facts
    if facts.ending.has_failed:
        said = (Cited(facts.ending.failure),) if facts.ending.failure and not facts.exits else ()
        code = f" with exit code {facts.exit_code}" * bool(facts.exit_code)
        return _claim(case, "no-message", f"The job failed{code}, and the logs have no error that says why.", said)
    for anomaly in (each for each in case.reported.anomalies if each.kind in OF_A_CUT_OFF):
        kind = "just-stops" if anomaly.kind == "open-span" else "nothing-found"
        return replace(
            _claim(case, kind, anomaly.description, anomaly.evidence, dump_stacks(facts, frozenset())), anomaly=anomaly
        )
    tidied = [e for e in facts.notices if e.is_about("loading.notice") and _is_at_the_end(e.location, case)]
    if tidied and not case.blame.unused:
        summary = "A process ended with no error and without cleaning up. This usually means that it was killed."
        step = "Run `dmesg -T | grep -i 'killed process'` on its host, and ask the scheduler how the job ended."
        return _claim(case, "no-message", summary, (Cited(tidied[0].location, "printed after it ended"),), step)
    for retry in _last_retries(case):
        summary = f"The log ends with a repeated retry that never succeeded: {quoted(retry.text)}."
        step = (
            "Check that the service or rank that it waits for has started, and that its address and port can be "
            "reached from that host."
        )
        claim = _claim(case, "retrying", summary, (Cited(retry.location, "the last retry"),), step)
        return replace(claim, unknown_line=retry)
    for line in _last_errors(case):
        summary = f"The log does not show the job's exit. Near its end is this error: {quoted(line.text)}."
        step = (
            "Check whether the job is still running. If it has ended, search your code and its libraries for "
            "that message."
        )
        evidence = (Cited(line.location, "read this first"),)
        claim = _claim(case, "unknown-error", summary, evidence, step)
        return replace(claim, unknown_line=line)
    if latest := facts.progress.latest or next(reversed(facts.progress.evaluations), None):
        summary = "The job may still be running, it may be hung, or the log may be incomplete."
        cited = [Cited(latest.location, "the last progress line")]
        own = facts.progress.statements_by(latest.rank, latest.location.file) if facts.progress.latest else []
        if later := [mark for mark in own if latest.location.is_before(mark.first_location)]:
            summary = (
                "Other output follows the last step. If that was the script's last work, the job has finished. "
                "Otherwise it is still running, it is hung, or the log is incomplete."
            )
            cited.append(Cited(later[-1].location, "a later line"))
        return _claim(case, "just-stops", summary, tuple(cited), _ASK_HOW)
    advice = [_ASK_HOW] if facts.progress.last_words else []
    return _claim(case, "nothing-found", "The logs show no failure, and no sign that the job finished.", (), *advice)


def _last_retries(case: Case) -> Iterator[SampledLine]:
    progress = case.facts.progress
    for mark in progress.kinds_where(has("retries") & (pl.col("since") < pl.col("line"))):
        is_last = progress.lines_after(mark.location, mark.rank) <= 0 and not progress.went_on_after(mark.location)
        if is_last and not case.facts.last_words.is_noise(mark.text):
            yield mark


def _last_errors(case: Case) -> Iterator[Event | SampledLine]:
    """Errors that their printers may have got over, and then last lines that only look or sound like one."""
    facts, progress = case.facts, case.facts.progress
    yield from (each.event for each in case.blame.unused if not progress.went_on_after(each.location))
    known = [*facts.survived, *(event for event in facts.notices if event.role == "harmless")]
    lines = {(event.location.file, event.location.line) for event in known}
    marked = (
        mark
        for mark in progress.last_words
        if (mark.location.file, mark.location.line) not in lines
        and mark.says("error", "own-error-form")
        and not facts.last_words.is_noise(mark.text)
    )
    sounding = (
        mark
        for rank in dict.fromkeys(mark.rank for mark in progress.last_words)
        for mark in facts.last_words.of(rank)[-2:]
        if mark.sounds_like_trouble and not mark.says("goes-on")
    )
    yield from (mark for mark in marked if not progress.went_on_after(mark.location))
    yield from (mark for mark in sounding if _is_at_the_end(mark.location, case))


def _is_at_the_end(location: Location, case: Case) -> bool:
    ends = (mark.location.line or 0 for mark in case.facts.progress.last_words if mark.location.file == location.file)
    return max(ends, default=0) - (location.line or 0) <= _LAST_LINES and not case.facts.progress.went_on_after(
        location
    )


def _why_nobody_is_named(hang: Hang, case: Case, calls: int) -> tuple[str, str]:
    facts = case.facts
    if silent := elimination.silent_ranks(hang.waiting, list(case.blame.failures), facts):
        if Trait.MERGES_LINES in case.reported.traits:
            why = "the launcher merges similar lines"
        else:
            why = "that output may be missing, or the launcher may have ended the process first"
        return (
            "only-victims",
            f"{wording.capitalized(wording.name_ranks(silent))} printed no such error and may be the cause. But {why}.",
        )
    if calls > 1:
        return "transfer-hung", "A rank can run ahead in these calls, so this does not prove a mismatch."
    if facts.roster.world_size is None or hang.waiting.ranks != facts.roster.ranks:
        return "only-victims", "The logs do not show which rank was missing, if any."
    return "transfer-hung", "No rank is missing, which points at the network or a GPU."


def _claim(case: Case, kind: str, summary: str, evidence: tuple[Cited, ...], *advice: str | Step) -> Claim:
    facts = case.facts
    first = next((ended for ended in facts.exits if not ended.is_cleanup and ended.signal != SIGTERM), None)
    if first:
        who = facts.roster.describe(first.ranks)
        summary += f" The first recorded failure is the exit of {who}, with {how_it_ended(first)}."
        evidence += (Cited(first.location, "the first recorded exit"),)
    words = last_words(first.ranks if first else frozenset(), case)
    evidence += tuple(Cited(mark.location, "a line near the end") for mark in words)
    evidence = evidence or _at_least_something(case)
    return Claim("inconclusive", kind, summary, evidence, advice=advice, support=Support(Strength.SUGGESTED))


def _at_least_something(case: Case) -> tuple[Cited, ...]:
    facts = case.facts
    gpus = [Cited(gpu.location, f"{gpu.label}, in use") for gpu in facts.roster.gpus.in_use[:2]]
    ends = [Cited(ended.location) for ended in facts.exits[:1]]
    lines = [mark for mark in facts.progress.kinds if not mark.says("no-statement")] or facts.progress.last_words
    return tuple(gpus or ends or (Cited(mark.location, "a line near the end") for mark in lines[-2:]))
