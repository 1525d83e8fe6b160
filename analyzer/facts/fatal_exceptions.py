"""Which tracebacks ended a rank. Logs also hold ones that were caught, wrapped, or raised by victims."""

from collections.abc import Iterator

from stallscope.analyzer.blame import attribution
from stallscope.analyzer.facts.exits import SIGABRT
from stallscope.analyzer.facts.job import Job
from stallscope.analyzer.printed.events import LINES_IN_A_TRACEBACK, Event

# TensorFlow's exception line says nothing; the message follows after the op's own traceback.
_WRAPPERS = ("Graph execution error", "root error(s) found", "Traceback (most recent call last)", " Caught ")
_PLAIN_BUGS = ("Assertion", "Attribute", "FileNotFound", "Index", "Key", "Name", "Type", "Value", "ZeroDivision")
ERROR_ROLES = ("victim", "suspect", "fault")
_LINES_THAT_SHOW_LIFE = 60
_LINES_TO_A_CHAIN = 4


def fatal_exceptions(job: Job) -> list[Event]:
    """In order, and for each rank only its last: an earlier one was caught."""
    candidates = [event for events in job.events_by_printer.values() for event in _own_exceptions(job, events)]
    candidates.sort(key=lambda event: (event.place.file, event.place.line or 0))
    fatal = _without_shared_noise(job, [event for event in candidates if _ended_its_rank(job, event)])
    last = {event.rank: event for event in fatal if event.rank is not None}
    # Beside tagged ones, those with no tag are the launcher's.
    return [event for event in fatal if event.rank is not None and last[event.rank] is event] or fatal[:1]


def _own_exceptions(job: Job, events: list[Event]) -> Iterator[Event]:
    """Among one printer's events, those that neither wrap nor echo another error."""
    complaint = next((event for event in events if event.role in ERROR_ROLES and not job.outlived(event)), None)
    for position, event in enumerate(events):
        if event.topic != "exception" or job.is_aftermath(event):
            continue
        before, after = events[max(0, position - 2) : position], events[position + 1 : position + 4]
        is_wrapper = any(text in event.text for text in _WRAPPERS)
        wraps_another = is_wrapper and any(other.role in ERROR_ROLES and is_near(event, other) for other in after)
        is_echo = complaint and complaint.place.is_before(event.place) and not _is_anothers(event, before)
        if not (wraps_another or is_echo or _led_to_another(event, after)):
            yield event


def _led_to_another(exception: Event, after: list[Event]) -> bool:
    """A handled exception is still the story if the one that it led to was cut off."""
    reach = _LINES_TO_A_CHAIN if exception.rank is None else LINES_IN_A_TRACEBACK
    was_handled = bool(after) and after[0].topic == "chained" and is_near(exception, after[0], reach)
    return was_handled and any(other.topic == "exception" or other.role != "context" for other in after)


def _ended_its_rank(job: Job, exception: Event) -> bool:
    if job.outlived(exception):
        return attribution.died_of(job, exception)
    lines_after = job.progress.lines_after(exception.place, exception.rank)
    if exception.rank is not None:
        # An uncaught exception ends in status 1, so a rank that spoke again before a signal had caught it.
        was_signalled = job.exits and job.exits[0].signal not in (None, SIGABRT) and not job.ranks_with_status_1
        went_on_to_wait = job.suspects and exception.rank not in job.suspects and not job.has_failed
        if went_on_to_wait or (lines_after > 0 and was_signalled and not job.victims):
            return False
    return bool(job.has_failed or job.victims or exception.rank in job.suspects or lines_after < _LINES_THAT_SHOW_LIFE)


def _without_shared_noise(job: Job, fatal: list[Event]) -> list[Event]:
    """An exception that a waiting rank printed too, and survived, did not kill the missing one."""
    waiting = job.hang.standoff.waiting - job.suspects if job.hang and job.hang.standoff else frozenset()
    survived = {event.text for event in job.on("exception") if event.rank in waiting and not job.is_aftermath(event)}
    return [event for event in fatal if event.text not in survived]


def _is_anothers(exception: Event, before: list[Event]) -> bool:
    """Without tags, a victim's traceback can come first. A plain bug that is chained to nothing is not its echo."""
    is_chained = any(event.topic == "chained" for event in before)
    return exception.rank is None and not is_chained and exception.text.lstrip().startswith(_PLAIN_BUGS)


def is_near(earlier: Event, later: Event, lines: int = LINES_IN_A_TRACEBACK) -> bool:
    return earlier.place.file == later.place.file and (later.place.line or 0) - (earlier.place.line or 0) <= lines
