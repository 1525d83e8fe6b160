"""One time axis for logs (local time, no zone), the timeline (UTC) and the kernel, where the input allows it."""

from collections.abc import Iterator
from datetime import datetime, timedelta

from stallscope.analyzer.diagnosis.judgement import Judged
from stallscope.analyzer.records.locations import ZONES_SECONDS, Location

_EPOCH = datetime(1970, 1, 1)
_ZONE_STEP = timedelta(minutes=15)
_SAME_MOMENT = timedelta(seconds=60)


class Clock:
    """Times are the log's local time; or UTC, if the input has no local time at all."""

    def __init__(self, job: Judged) -> None:
        epoch_us = job.output.timeline.epoch_us if job.output.timeline else None
        self._timeline_start = _EPOCH + timedelta(microseconds=epoch_us) if epoch_us and epoch_us < 10**17 else None
        locations = [
            *(w.location for w in job.case.reported.alarms),
            *(m.location for m in job.output.progress.recent),
            *(e.location for e in job.output.events.all),
        ]
        self._local = next((location for location in locations if location.time and not location.is_utc), None)
        self.is_utc = self._local is None
        self.utc_offset: timedelta | None = None
        if self._timeline_start and not self.is_utc:
            self.utc_offset = next(_offsets(job, self._timeline_start), None)

    def time_of(self, location: Location) -> datetime | None:
        if location.seconds is not None:
            return self._from_utc(self._timeline_start and self._timeline_start + timedelta(seconds=location.seconds))
        if location.time:
            return self._from_utc(location.time) if location.is_utc else None if self.is_utc else location.time
        local = self._local
        if local and local.time and (seconds := local.seconds_until(location)) is not None:  # it has no year
            return local.time.replace(microsecond=0) + timedelta(seconds=seconds)
        return None

    def why_unplaced(self, location: Location) -> str:
        if location.seconds is not None and self._timeline_start is None:
            return "The timeline has no wall clock (Horovod writes one from 0.20.1)."
        if location.seconds is not None or location.is_utc:
            return "The log's time zone is unknown, so times in UTC cannot be compared with it."
        if location.counts_from_boot:
            return "The kernel's times count from boot; `dmesg -T` prints them as dates."
        return "Lines with no time are placed by their order in the file."

    def _from_utc(self, time: datetime | None) -> datetime | None:
        if time is None or self.is_utc:
            return time
        return None if self.utc_offset is None else time + self.utc_offset


def _offsets(job: Judged, timeline_start: datetime) -> Iterator[timedelta]:
    """Zones are whole quarter hours apart, so a moment that both sources saw gives the offset, best guess first."""
    assert job.output.timeline is not None
    moments = [(event.location, 0.0, _SAME_MOMENT) for event in job.output.events.about("timeline-opened", "init")[-1:]]
    first = next((alarm for alarm in job.case.reported.alarms if not alarm.has_cleared), None)
    if first and job.output.timeline.negotiations:
        # The first warning comes one to four check times after the negotiation opens.
        check = timedelta(seconds=first.after_seconds)
        moments.append(
            (first.location, job.output.timeline.negotiations[0].begin / 1e6 + 2.5 * check.total_seconds(), 2 * check)
        )
    if job.output.progress.latest:
        moments.append((job.output.progress.latest.location, job.output.timeline.last_ts / 1e6, _SAME_MOMENT))
    for location, seconds, slack in moments:
        if location.time and not location.is_utc and 2 * slack < _ZONE_STEP:
            difference = location.time - (timeline_start + timedelta(seconds=seconds))
            offset = round(difference / _ZONE_STEP) * _ZONE_STEP
            if abs(difference - offset) <= slack and abs(offset.total_seconds()) < ZONES_SECONDS:
                yield offset
