"""When a host's event happened, compared with the job. The kernel's log covers the whole uptime."""

import re
from contextlib import suppress
from datetime import datetime, timedelta

from msgspec import Struct
from msgspec.structs import replace

from stallscope.analyzer.facts.model import When
from stallscope.analyzer.printed.output import Output
from stallscope.analyzer.printed.places import Place, may_be_a_zone
from stallscope.analyzer.who.allocation import Allocation

# In seconds.
_DRIFT = 600  # `dmesg -T` works its dates out from the uptime
_ZONES = 15 * 3600  # two clocks can differ by this much
_UNLOGGED = 3600  # the least that a job may run before its first time stamp, or after its last step's
_SYSLOG = re.compile(r"\W?([A-Z][a-z]{2}) ?( ?[0-9]{1,2}) ([0-9]{2}:[0-9]{2}:[0-9]{2})")
_LEAP_YEAR = 2000


class JobTime(Struct, frozen=True):
    """In seconds after the `anchor`, which is one of the job's lines."""

    anchor: Place
    began: float
    worked_until: float | None  # its last step, which shows that the hardware still worked
    last: float  # its last time stamp
    ended: float | None  # at the latest

    def when(self, event: Place, slack: float = _DRIFT) -> When:
        seconds = _seconds_between(self.anchor, event)
        if seconds is None:
            return "unknown"
        early = (self.began - _UNLOGGED if self.worked_until is None else self.worked_until - _DRIFT) - seconds
        late = 0 if self.ended is None else seconds - self.ended - slack
        if max(early, late) <= 0:
            return "during" if self.ended is not None or seconds <= self.last + _UNLOGGED else "unknown"
        if max(early, late) > _ZONES:
            return "far"
        moments = (self.last, self.last if self.worked_until is None else self.worked_until)
        if any(may_be_a_zone(seconds - moment, _DRIFT / 2) for moment in moments):
            return "other-zone"
        return "before" if early > 0 and self.worked_until is None else "outside"


def job_time(output: Output, places: list[Place], given: Allocation) -> JobTime | None:
    """`places` are the job's own lines. None if neither they nor the scheduler give a date."""
    start, end = (
        Place(0, None, "", time.replace(tzinfo=None)) if time else None for time in (given.started, given.ended)
    )
    steps = [mark.place for mark in output.progress.recent]
    # The collector's clock is that of the `dmesg -T` beside it, so its zone is not applied.
    clocks = {each.place: each.detail for each in output.events.about("collected")}
    places = [each for each in places if each not in clocks]
    with suppress(ValueError):
        places += [replace(at, time=datetime.fromisoformat(clock)) for at, clock in clocks.items() if clock]
    dated = [each for each in (*reversed(steps), *places, start, end) if each and _seconds_between(each, each) == 0]
    if not dated:
        return None
    anchor = next((each for each in dated if each.time), dated[0])

    def times(own: list[Place]) -> list[float]:
        return sorted({seconds for each in own if (seconds := _seconds_between(anchor, each)) is not None})

    every, stepped = times(dated), times(steps)
    # After a rank fails, its peers can still print the step that they were in.
    worked_until = stepped[-2:][0] if stepped else None
    endings = [each.place for each in output.events.all if each.role in ("stop", "fault", "victim") or each.is_raised]
    closing = times([*filter(None, [end]), *endings, *map(Place.of, output.tables["waits"].tail(1).rows(named=True))])
    if closing and closing[-1] >= every[-1] - _DRIFT:
        ended: float | None = every[-1]
    elif stepped:
        ended = every[-1] + max(_UNLOGGED, 2 * (stepped[-1] - stepped[-2:][0]))
    else:
        ended = None
    return JobTime(anchor, every[0], worked_until, every[-1], ended)


def _seconds_between(one: Place, other: Place) -> float | None:
    """By the dates as printed, whatever their zones. One without a year takes the year that is nearest."""
    (first, has_year), (second, other_has_year) = _date(one), _date(other)
    if first is None or second is None:
        return None
    if has_year and other_has_year:
        return (second - first).total_seconds()
    seconds, year = (second.replace(year=_LEAP_YEAR) - first.replace(year=_LEAP_YEAR)).total_seconds(), 366 * 86400
    return (seconds + year / 2) % year - year / 2


def _date(place: Place) -> tuple[datetime | None, bool]:
    """With whether its year is known."""
    if place.time:
        return place.time, True
    if place.stamp and place.stamp[0] == "yearless":  # its days count from 1, in a common year
        return (datetime(2001, 1, 1) + timedelta(days=-1, seconds=place.stamp[1])).replace(year=_LEAP_YEAR), False
    found = _SYSLOG.match(place.quote)
    try:
        return found and datetime.strptime(f"{_LEAP_YEAR} {' '.join(found.groups())}", "%Y %b %d %H:%M:%S"), False
    except ValueError:
        return None, False
