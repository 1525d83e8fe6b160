"""Work other than training that was a printer's last sign of life: preparing data, evaluating, saving."""

import re
from collections.abc import Iterator

from msgspec import Struct

from stallscope.analyzer.facts.last_words import LastWords
from stallscope.analyzer.printed import vocabulary
from stallscope.analyzer.printed.output import Output
from stallscope.analyzer.printed.places import Place

_BY_WORDS = {
    "evaluation": re.compile(r"(?i)\b(?:eval|validat|testing|predicting|generating samples|sampling)"),
    "checkpoint": re.compile(
        r"(?i)\b(?:saving|checkpointing|uploading|exporting|writing (?:\w+ )?(?:model|check|snap))"
    ),
    "data-preparation": re.compile(
        r"(?i)\b(?:prepar|pre-?process|tokeni[sz]|index|download|extract|cach|shuffl|scann|convert|pack|filter|"
        r"build|rebuild)ing\b|^(?:Map|Filter)\b"
    ),
}
_UNFINISHED_BAR = re.compile(r"[0-9]%\|.*\[(?:([0-9]{1,4}):)?([0-9]{2}):([0-9]{2})<(?!00:00)")


class Phase(Struct, frozen=True):
    kind: str | None  # None for a progress bar that does not say what it counts
    place: Place
    rank: int | None
    elapsed: float | None = None  # by its progress bar


def last_phases(output: Output, last_words: LastWords) -> Iterator[Phase]:
    """At most one for each printer."""
    progress = output.progress
    announced = {event.rank: event for event in output.events.about("evaluation", "checkpoint")}
    busy = progress.ranks_that_said(lambda text: _kind(text) or "%|" in text).union(announced)
    for rank in dict.fromkeys(mark.rank for mark in progress.last_words if mark.rank in busy) if busy else ():
        said = [mark for mark in last_words.of(rank) if not vocabulary.sounds_like_trouble(mark.text)]
        bars = [mark for mark in progress.kinds_by(rank) if _UNFINISHED_BAR.search(mark.text)]
        candidates = [Phase(_kind(mark.text), mark.place, rank, _elapsed(mark.text)) for mark in said[-2:] + bars[-1:]]
        candidates += [Phase(e.message.topic, e.place, rank) for e in [announced.get(rank)] if e]
        steps = progress.steps_by(rank)
        current = [
            phase
            for phase in candidates
            if (phase.kind or phase.elapsed)
            and not progress.went_on_after(phase.place)
            and not (rank is not None and steps and phase.place.is_before(steps[-1].place))
        ]
        if current:
            yield max(current, key=lambda phase: (phase.kind is not None, phase.place.line or 0))


def _kind(text: str) -> str | None:
    return next((kind for kind, words in _BY_WORDS.items() if words.search(text[:200])), None)


def _elapsed(text: str) -> float | None:
    bar = _UNFINISHED_BAR.search(text)
    return 3600 * int(bar[1] or 0) + 60 * int(bar[2]) + int(bar[3]) if bar else None
