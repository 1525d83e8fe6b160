"""Whether a script's "finished" marks the end of the job. Scripts also say it of epochs, downloads and failed runs."""

import re

from stallscope.analyzer.catalogue import Message
from stallscope.analyzer.printed.events import Event
from stallscope.analyzer.printed.places import NO_FILE, Place
from stallscope.analyzer.printed.progress import Progress
from stallscope.analyzer.stacks.horovod.stall_warnings import StallWarning

_NAMES_THE_RUN = re.compile(r"(?i)train|run_stop|final step|/sec|bandwidth")
_LINES_OF_EPILOGUE = 30


def announced_finish(events: list[Event], progress: Progress, warnings: list[StallWarning]) -> Event | None:
    said = [event for event in events if event.topic == "finished"]
    if any(event.role == "victim" for event in events):  # a rank that fails leaves its process group too
        said = [event for event in said if event.message.id != "pytorch.left-without-destroy"]
    # What is also printed in mid-run, such as each epoch's time, marks no end.
    recurring = {_words(event) for event in said if _is_in_mid_run(event, len(said), progress)}
    trouble = [
        event
        for event in events
        if event.role == "fault" or event.is_uncaught or event.topic in ("exception", "shut-down", "timeout")
    ]
    unresolved = [event for event in trouble if event.is_uncaught or not progress.went_on_after(event.place)]
    if any(warning.is_shutdown for warning in warnings) or any(event.topic == "shut-down" for event in unresolved):
        return None
    if any(event.message.sure and progress.lines_after(event.place, event.rank) <= 0 for event in unresolved):
        return None  # a fatal error was the last that its process wrote
    last_trouble = [event.place for event in unresolved] + [warning.place for warning in warnings[-1:]]
    for event in reversed(said):
        if _words(event) in recurring or any(event.place.is_before(place) for place in last_trouble):
            continue
        is_near_the_end = progress.lines_after(event.place, event.rank) <= _LINES_OF_EPILOGUE
        if _NAMES_THE_RUN.search(event.text):
            if is_near_the_end or progress.began_before(event.place):
                return event
        # A wrapper script prints "Done" whatever happened.
        elif is_near_the_end and not unresolved and (not warnings or progress.went_on_after(warnings[-1].place)):
            return event
    return None


def _is_in_mid_run(event: Event, announcements: int, progress: Progress) -> bool:
    is_the_end = announcements == 1 and "train" in event.text.lower() and progress.got_no_further(event.place)
    return not is_the_end and progress.went_on_after(event.place, event.rank)


def clean_exit(events: list[Event], progress: Progress, warnings: list[StallWarning]) -> Event | None:
    """What an exit code of 0 stands for. `train | tee log` gives 0 too, so an error at the end outweighs it."""
    errors = (
        event
        for event in events
        if event.role == "fault"
        or event.topic in ("shut-down", "timeout")
        or (event.topic == "exception" and progress.lines_after(event.place, event.rank) <= 0)
    )
    if any(warning.is_shutdown for warning in warnings) or not all(progress.went_on_after(e.place) for e in errors):
        return None
    message = Message("given.exit-code", "context", "The job's exit code was 0.", "the user", (), topic="success")
    return Event(message, Place(NO_FILE, None, ""), "", None, None, None, frozenset(), None, None, None, None, 1)


def _words(event: Event) -> str:
    return "".join(filter(str.isalpha, event.text))
