"""One axis for places from different sources: the clock if the input has one, else the timeline or line numbers."""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Sequence
from datetime import datetime

from stallscope.analyzer.diagnosis.clock import Clock
from stallscope.analyzer.diagnosis.judgement import Judged
from stallscope.analyzer.explore.model import Axis
from stallscope.analyzer.printed.places import Place

_EPOCH = datetime(1970, 1, 1)


class Ruler:
    def __init__(self, job: Judged, wanted: Sequence[Place]) -> None:
        """Takes the axis on which most of `wanted` have a place."""
        self._clock = Clock(job)
        known = [mark.place for mark in (*job.output.progress.first, *job.output.progress.recent)]
        known += [event.place for event in job.output.events.all] + [
            warning.place for warning in job.case.reported.alarms
        ]
        self._timed: dict[int, list[tuple[int, float]]] = defaultdict(list)
        for place in sorted(known, key=lambda place: place.line or 0):
            if (seconds := self._on_clock(place)) is not None:
                self._timed[place.file].append((place.line or 0, seconds))
        files = Counter(place.file for place in wanted if place.line)
        self.file = files.most_common(1)[0][0] if files else None
        axes: tuple[Axis, ...] = ("clock", "timeline", "lines")
        self.axis = max(axes, key=lambda axis: sum(self._on(axis, place) is not None for place in wanted))

    def at(self, place: Place) -> float | None:
        return self._on(self.axis, place)

    def is_estimate(self, place: Place) -> bool:
        return self.axis == "clock" and self._on_clock(place) is None

    def _on(self, axis: Axis, place: Place) -> float | None:
        if axis == "timeline":
            return place.seconds
        if axis == "lines":
            return place.line if place.file == self.file else None
        if (seconds := self._on_clock(place)) is not None or place.line is None:
            return seconds
        timed = self._timed[place.file]
        earlier = bisect_right(timed, place.line, key=lambda entry: entry[0])
        return timed[earlier - 1][1] if earlier else None

    def _on_clock(self, place: Place) -> float | None:
        time = self._clock.time_of(place)
        return (time - _EPOCH).total_seconds() if time else None
