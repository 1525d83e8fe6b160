"""Work other than training that was a printer's last sign of life: preparing data, evaluating, saving."""

from collections.abc import Iterator

from msgspec import Struct

from stallscope.analyzer.evidence.last_words import LastWords
from stallscope.analyzer.records.locations import Location
from stallscope.analyzer.records.output import Output
from stallscope.analyzer.records.sampled_lines import SampledLine

_KINDS, _OTHER_WORK = ("evaluation", "checkpoint", "data-preparation"), "makes-something"


class Phase(Struct, frozen=True):
    kind: str | None  # None for other work, or a progress bar that does not say what it counts
    location: Location
    rank: int | None
    elapsed: float | None = None  # by its progress bar


def last_phases(output: Output, last_words: LastWords) -> Iterator[Phase]:
    """At most one for each printer."""
    progress = output.progress
    announced = {event.rank: event for event in output.events.about("evaluation", "checkpoint")}
    busy = progress.ranks_that_said(*_KINDS, _OTHER_WORK).union(announced, progress.kinds_with("elapsed")["rank"])
    for rank in dict.fromkeys(mark.rank for mark in progress.last_words if mark.rank in busy) if busy else ():
        said = [mark for mark in last_words.of(rank) if not mark.sounds_like_trouble]
        bars = [mark for mark in progress.kinds_by(rank) if mark.elapsed is not None and mark.left]
        candidates = list(map(_phase, said[-2:] + bars[-1:]))
        candidates += [Phase(e.message.topic, e.location, rank) for e in [announced.get(rank)] if e]
        others = {mark.location for mark in said[-1:] if mark.says(_OTHER_WORK) and mark.location.stamp}
        steps = progress.steps_by(rank)
        current = [
            phase
            for phase in candidates
            if (phase.kind or phase.elapsed or phase.location in others)
            and not progress.went_on_after(phase.location)
            and not (rank is not None and steps and phase.location.is_before(steps[-1].location))
        ]
        if current:
            yield max(current, key=lambda phase: (phase.kind is not None, phase.location.line or 0))


def _phase(mark: SampledLine) -> Phase:
    return Phase(next(filter(mark.says, _KINDS), None), mark.location, mark.rank, mark.elapsed if mark.left else None)
