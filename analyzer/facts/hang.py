"""The stall that never cleared, from the stall warnings or else from the timeline. PyTorch's is in calls/."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

from stallscope.analyzer.blame.standoff import Standoff
from stallscope.analyzer.printed import timeline_end
from stallscope.analyzer.printed.events import Event
from stallscope.analyzer.printed.places import Place
from stallscope.analyzer.printed.progress import Progress
from stallscope.analyzer.printed.timeline_end import OpenSpan, TimelineEnd
from stallscope.analyzer.stacks.horovod.stall_warnings import StallWarnings

SIDE_WORK = ("evaluation", "checkpoint")
_LONG_SILENCE_SECONDS = 10


@dataclass(frozen=True)
class Hang:
    standoff: Standoff | None  # None where no rank can be read from the evidence
    start: Place
    seconds: float | None
    is_lasting: bool  # seen again and again, or until something ended it
    source: Literal["warnings", "timeline", "calls"]

    @property
    def from_warnings(self) -> bool:
        return self.source == "warnings"

    def began_by(self, place: Place) -> bool:
        on_one_line = (place.file, place.line) == (self.start.file, self.start.line)
        return self.start.is_before(place) or on_one_line


def from_warnings(
    warnings: StallWarnings, progress: Progress, finish: Place | None, timeline: TimelineEnd | None
) -> Hang | None:
    """There must be at least one warning."""
    episode, standoff = warnings.last_episode, warnings.standoff()
    first, last = episode[0], episode[-1]
    still_open = timeline is not None and timeline.has_waited
    if not last.is_shutdown and not still_open:
        if finish is not None and not finish.is_before(last.place):
            return None
        # A missing rank can print counters of its own, while it evaluates.
        waiting = sorted(progress.ranks - last.missing)
        if progress.went_on_after(last.place, waiting[0] if waiting else None) and _not_only(
            last.missing, last.place, progress
        ):
            return None
    seconds = first.place.seconds_until(last.place)
    if seconds is None and first.threshold:
        seconds = (len(episode) - 1) * first.threshold
    waited = seconds + first.threshold if seconds is not None and first.threshold else None
    return Hang(standoff, first.place, waited, len(episode) > 1 or last.is_shutdown or still_open, source="warnings")


def _not_only(missing: frozenset[int], warning: Place, progress: Progress) -> bool:
    others = [mark for mark in progress.recent if mark.rank not in missing]
    return not others or any(warning.is_before(mark.place) for mark in others)


def from_timeline(
    timeline: TimelineEnd, ranks: frozenset[int], size_is_known: bool, progress: Progress, events: list[Event]
) -> Hang | None:
    """Time gone by, tensors that conflict, or a line in the log must agree that the job stood still."""
    if not timeline.negotiations:
        return None
    standoff = timeline.standoff(ranks, size_is_known)
    start = timeline.negotiations[0].place
    if timeline.has_waited:
        return Hang(standoff, start, timeline.age(timeline.negotiations), is_lasting=True, source="timeline")
    announced = [event for event in events if event.topic in SIDE_WORK]
    if silence := _silence_before_the_end(progress, events):
        return Hang(standoff, start, silence, is_lasting=False, source="timeline")
    if standoff and (timeline_end.conflicts(standoff) or side_work(announced, progress, standoff.absent, start)):
        return Hang(standoff, start, None, is_lasting=False, source="timeline")
    return None


def stuck_transfer(timeline: TimelineEnd, progress: Progress, events: list[Event]) -> OpenSpan | None:
    """All ranks agreed, and the data never arrived. A transfer on the CPU stops the cycle marks too."""
    if not timeline.transfers:
        return None
    timed_out = any(event.topic == "timeout" for event in events)
    has_waited = timeline.age(timeline.transfers) >= timeline.stall_seconds
    return timeline.transfers[0] if has_waited or timed_out or _silence_before_the_end(progress, events) else None


def _silence_before_the_end(progress: Progress, events: list[Event]) -> float | None:
    """Seconds from the last step to the kill, if that is far longer than steps are apart."""
    ended = next((event.place for event in events if event.role == "stop" or event.topic == "signal"), None)
    silence = progress.latest.place.seconds_until(ended) if progress.latest and ended else None
    return silence if silence and silence >= max(_LONG_SILENCE_SECONDS, _usual_silence(progress) * 3) else None


def _usual_silence(progress: Progress) -> float:
    times = sorted(mark.place.time for mark in progress.recent if mark.place.time)
    return max(((later - earlier).total_seconds() for earlier, later in pairwise(times)), default=0)


def side_work(announcements: list[Event], progress: Progress, ranks: frozenset[int], stall: Place) -> Event | None:
    """The evaluation or checkpoint that these ranks announced after their last step, and before the stall."""
    for event in reversed(announcements):
        # A line with no tag is usually rank 0's.
        is_theirs = event.rank in ranks if event.rank is not None else ranks == {0}
        if is_theirs and not stall.is_before(event.place):
            later = [mark for mark in progress.recent if mark.rank == event.rank and event.place.is_before(mark.place)]
            return None if (later and event.rank is not None) or progress.went_on_after(event.place) else event
    return None
