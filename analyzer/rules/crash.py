"""A rank died of its own exception, assertion or signal, and no catalogued error explains it."""

from collections import defaultdict
from collections.abc import Iterator

from stallscope.analyzer import attribution, wording
from stallscope.analyzer.claims import Cited, Claim, cite
from stallscope.analyzer.diagnosis import Confidence
from stallscope.analyzer.events import LINES_IN_A_TRACEBACK, Event
from stallscope.analyzer.exits import CRASH_SIGNALS, SIGABRT, Exit
from stallscope.analyzer.job import Job

# TensorFlow's exception line says nothing; the message follows after the op's own traceback.
_WRAPPERS = ("Graph execution error", "root error(s) found", "Traceback (most recent call last)", " Caught ")
_PLAIN_BUGS = ("Assertion", "Attribute", "FileNotFound", "Index", "Key", "Name", "Type", "Value", "ZeroDivision")
_LINES_THAT_SHOW_LIFE = 60


def find(job: Job) -> Iterator[Claim]:
    by_printer: dict[int | None, list[Event]] = defaultdict(list)
    for event in job.events:
        by_printer[event.rank].append(event)
    fatal = [event for events in by_printer.values() for event in _fatal_exceptions(job, events)]
    fatal.sort(key=lambda event: (event.place.file, event.place.line or 0))
    fatal = _without_shared_noise(job, fatal)
    if any(event.rank is not None for event in fatal):
        fatal = [event for event in fatal if event.rank is not None]  # the rest are the launcher's
    if fatal:
        yield _from_exceptions(job, fatal)
    signals = [ended for ended in job.exits if _is_own_crash(job, ended, by_printer)]
    if signals and not fatal:
        yield _from_signals(job, signals)


def _fatal_exceptions(job: Job, events: list[Event]) -> Iterator[Event]:
    """Among one printer's events."""
    complaint: Event | None = None
    for position, event in enumerate(events):
        if complaint is None and event.role in ("victim", "suspect", "fault") and not job.outlived(event):
            complaint = event
        if event.topic != "exception" or job.is_aftermath(event):
            continue
        after = events[position + 1 : position + 4]
        was_handled = any(
            other.topic == "chained" and _is_near(event, other, 4 if event.rank is None else 200) for other in after[:1]
        )
        wraps_another = any(text in event.text for text in _WRAPPERS) and any(
            other.role in ("victim", "suspect", "fault") and _is_near(event, other) for other in after
        )
        follows_complaint = complaint is not None and complaint.place.is_before(event.place)
        if wraps_another or (follows_complaint and not _is_anothers(event, events[max(0, position - 2) : position])):
            continue
        # A handled exception is still the story if the one that it led to was cut off.
        if was_handled and any(other.topic == "exception" or other.role != "context" for other in after):
            continue
        if job.outlived(event) and not attribution.died_of(job, event):
            continue
        # An uncaught exception ends in status 1, so a rank that spoke again and then got a signal had caught it.
        spoke_again = event.rank is not None and job.progress.lines_after(event.place, event.rank) > 0
        if (
            spoke_again
            and job.exits
            and job.exits[0].signal not in (None, SIGABRT)
            and not job.ranks_with_status_1
            and not job.victims
        ):
            continue
        is_noticed = job.has_failed or job.victims or event.rank in job.suspects
        if job.suspects and event.rank is not None and event.rank not in job.suspects and not job.has_failed:
            continue  # it went on to wait with the others
        if is_noticed or job.progress.lines_after(event.place, event.rank) < _LINES_THAT_SHOW_LIFE:
            yield event


def _without_shared_noise(job: Job, fatal: list[Event]) -> list[Event]:
    """An exception that a waiting rank printed too, and survived, did not kill the missing one."""
    waiting = job.hang.standoff.waiting - job.suspects if job.hang and job.hang.standoff else frozenset()
    survived = {event.text for event in job.on("exception") if event.rank in waiting and not job.is_aftermath(event)}
    return [event for event in fatal if event.text not in survived]


def _is_anothers(exception: Event, before: list[Event]) -> bool:
    """Without tags, a victim's traceback can come first. A plain bug that is chained to nothing is not its echo."""
    is_chained = any(event.topic == "chained" for event in before)
    return exception.rank is None and not is_chained and exception.text.lstrip().startswith(_PLAIN_BUGS)


def _is_near(earlier: Event, later: Event, lines: int = LINES_IN_A_TRACEBACK) -> bool:
    return earlier.place.file == later.place.file and (later.place.line or 0) - (earlier.place.line or 0) <= lines


def _from_exceptions(job: Job, fatal: list[Event]) -> Claim:
    # A rank that logs a caught exception and then dies of another has two; the last one killed it.
    last: dict[int | None, Event] = (
        {event.rank: event for event in fatal} if fatal[0].rank is not None else {None: fatal[0]}
    )
    fatal = [event for event in fatal if last.get(event.rank) is event]
    first, ranks = fatal[0], attribution.ranks_behind(job, fatal)
    who = wording.capitalized(job.describe(ranks))
    choices = [
        line for line in job.on("device-choice") if line.place.is_before(first.place) and _is_near(line, first, 20)
    ]
    if "IndexError" in first.text and choices:
        summary = f"{who} found no GPU at index hvd.local_rank(): the host has fewer visible GPUs than ranks."
        return Claim("gpu-binding", "no-such-gpu", summary, cite(choices[:1]) + cite(fatal), ranks=ranks)
    is_last_word = job.progress.lines_after(first.place, first.rank) <= 0
    confidence: Confidence = "medium" if job.has_failed or job.victims or job.hang or is_last_word else "low"
    if first.rank is not None and len(job.victim_ranks) >= len(ranks) and job.has_failed and not job.outlived(first):
        confidence = "high"
    where = f" at {first.detail}" if first.detail else ""
    return Claim(
        cause="rank-crash",
        kind="exception",
        summary=f"{who} died of an error{where}: {wording.shortened(first.text, 140).rstrip('.')}.",
        evidence=cite(fatal),
        confidence=confidence,
        otherwise="consequence",
        ranks=ranks,
    )


def _is_own_crash(job: Job, ended: Exit, by_printer: dict[int | None, list[Event]]) -> bool:
    if ended.signal not in CRASH_SIGNALS or job.is_aftermath(ended.event):
        return False
    printers = [None, *list(ended.ranks)[:64]]
    said = [e for printer in printers for e in by_printer.get(printer, []) if e.role in ("victim", "suspect", "fault")]
    if not ended.ranks:
        said = job.victims + job.in_role("suspect")
    # Frameworks abort on errors that are not their own, and crash while tearing down. Untagged lines may be a peer's.
    own = [e for e in said if (e.rank is not None or ended.signal == SIGABRT) and not job.outlived(e)]
    return not any(not ended.event.place.is_before(event.place) for event in own)


def _from_signals(job: Job, signals: list[Exit]) -> Claim:
    signal = signals[0].signal or 0
    same = [ended for ended in signals if ended.signal == signal]
    ranks = frozenset().union(*(ended.ranks for ended in same))
    evidence = tuple(Cited(ended.event.place) for ended in (same[0], *[e for e in same[1:] if e.ranks][-1:]))
    return Claim(
        cause="rank-crash",
        kind="signal",
        summary=f"{wording.capitalized(job.describe(ranks))} died of {CRASH_SIGNALS[signal]} (signal {signal}).",
        evidence=evidence,
        confidence="low" if signal == SIGABRT else "high" if ranks and signal == 11 else "medium",
        ranks=ranks,
        advice=("Rerun with PYTHONFAULTHANDLER=1 to see the Python line; `ulimit -c unlimited` keeps a core file.",),
        usual_advice=False,
    )
