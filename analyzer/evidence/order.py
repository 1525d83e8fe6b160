"""What happened first, allowing for clocks that differ and for lines that have no time."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from statistics import median

from stallscope.analyzer.identity.roster import Roster
from stallscope.analyzer.records.events import Events
from stallscope.analyzer.records.locations import CLOCK_SKEW_SECONDS, UNSET_CLOCK_SECONDS, Location
from stallscope.analyzer.records.progress import Progress

_Clock = str | tuple[int, int | None]  # a host, or else a file and a rank


class Order:
    def __init__(self, events: Events, progress: Progress, roster: Roster) -> None:
        self._roster, self._progress, self._events = roster, progress, events
        self._clocks: dict[Location, _Clock] = {}

    def is_before(self, one: Location, other: Location) -> bool:
        """By the clock if it is clear, and else by the order within a file. False where the input cannot tell."""
        if self.is_clearly_before(other, one):
            return False
        in_one_file = one.file == other.file and one.line is not None and other.line is not None
        return (in_one_file and (one.line or 0) < (other.line or 0)) or self.is_clearly_before(one, other)

    def earliest(self, locations: Sequence[Location]) -> int:
        """Its index. Of those whose order is not clear, the first in the list counts."""
        first = 0
        for number, location in enumerate(locations):
            if self.is_clearly_before(location, locations[first]):
                first = number
        return first

    def is_clearly_before(self, one: Location, other: Location) -> bool:
        latest, earliest = one if one.stamp else self._next_timed(one), self._last_timed(other)
        if latest is None or earliest is None or (lead := self._seconds(latest, earliest) or 0) <= CLOCK_SKEW_SECONDS:
            return False
        clocks = {self._clock(latest), self._clock(earliest)}
        is_one_clock = len(clocks) == 1 and self._printer(latest) is not None
        return lead > UNSET_CLOCK_SECONDS or is_one_clock or clocks <= self._offsets.keys()

    def seconds(self, one: Location, other: Location) -> float | None:
        """An estimate: a line with no time has that of the last line before it."""
        since, until = self._last_timed(one), self._last_timed(other)
        return self._seconds(since, until) if since and until else None

    def seconds_at_most(self, one: Location, other: Location) -> float | None:
        """If the other has no time, it has that of the next error or report."""
        return self.seconds(one, other if other.stamp else self._next_timed(other) or other)

    def guess(self, one: Location, other: Location) -> float:
        """Seconds from one to the other, by the launchers' reports that follow both if there are any."""
        since, until = (location if location.stamp else self._next_timed(location) for location in (one, other))
        return (self._seconds(since, until) if since and until else None) or self.seconds(one, other) or 0

    def is_long_before(self, one: Location, other: Location) -> bool:
        """Too long for clocks that differ, and for output that is passed on late."""
        return (self.seconds(one, other) or 0) > UNSET_CLOCK_SECONDS and self.is_before(one, other)

    def _seconds(self, since: Location, until: Location) -> float | None:
        if (seconds := since.seconds_until(until)) is None:
            return None
        if (first := self._clock(since)) == (second := self._clock(until)):
            return seconds
        one, other = self._offsets.get(first), self._offsets.get(second)
        return seconds if one is None or other is None else seconds - other + one

    def _clock(self, location: Location) -> _Clock:
        if (clock := self._clocks.get(location)) is None:
            clock = self._clocks[location] = self._clock_of(location.file, self._printer(location))
        return clock

    def _clock_of(self, file: int, rank: int | None) -> _Clock:
        return self._roster.host_of(rank) or (file, rank)

    def _printer(self, location: Location) -> int | None:
        return self._printers[location] if location in self._printers else self._progress.printer_of(location)

    @cached_property
    def _timed_events(self) -> dict[int, list[Location]]:
        """Buffered stdout comes out late with early times, so only errors bound a line's time from above."""
        return _by_file([event.location for event in self._events.all if event.location.time or event.location.stamp])

    @cached_property
    def _printers(self) -> dict[Location, int | None]:
        return {event.location: event.rank for event in self._events.all}

    @cached_property
    def _offsets(self) -> dict[_Clock, float]:
        """Ranks print one step at one moment, so what its times differ by is what their clocks do."""
        by_step: dict[object, dict[_Clock, float]] = defaultdict(dict)
        for mark in (*self._progress.first, *self._progress.recent):
            if stamp := mark.location.stamp:
                by_step[stamp[0], mark.position].setdefault(self._clock_of(mark.location.file, mark.rank), stamp[1])
        shared = [times for times in by_step.values() if len(times) > 1]
        offsets: dict[_Clock, list[float]] = defaultdict(list)
        reference = next(iter(shared[0])) if shared else None
        for times in shared:
            for clock, time in times.items() if reference in times else ():
                offsets[clock].append(time - times[reference or clock])
        return {clock: median(own) for clock, own in offsets.items()}

    def _last_timed(self, location: Location) -> Location | None:
        if location.stamp or location.line is None:
            return location if location.stamp else None
        timed = self._timed_events.get(location.file, [])
        before = bisect_left(timed, location.line, key=lambda each: each.line or 0)
        above = filter(None, [*timed[max(0, before - 1) : before], self._progress.last_timed(location)])
        return max(above, key=lambda each: each.line or 0, default=None)

    def _next_timed(self, location: Location) -> Location | None:
        timed = self._timed_events.get(location.file, []) if location.line else []
        after = bisect_left(timed, location.line or 0, key=lambda each: each.line or 0)
        return timed[after] if after < len(timed) else None


def _by_file(locations: list[Location]) -> dict[int, list[Location]]:
    by_file = defaultdict(list)
    for location in sorted(locations, key=lambda location: location.line or 0):
        by_file[location.file].append(location)
    return by_file
