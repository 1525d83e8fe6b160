"""The lines that a printer ended on, which need not be in any catalogue."""

from collections.abc import Iterable, Iterator
from functools import cached_property

import polars as pl

from stallscope.analyzer.catalogue.regexes import matches
from stallscope.analyzer.catalogue.site import IGNORED
from stallscope.analyzer.records.locations import Location
from stallscope.analyzer.records.output import Output
from stallscope.analyzer.records.sampled_lines import ByPrinter, SampledLine
from stallscope.analyzer.records.severity import LINE_KEY
from stallscope.parsers.lines.signs import has


class LastWords:
    def __init__(self, output: Output) -> None:
        self._progress, self._events = output.progress, output.events
        self._noise = [message for message in output.run.rules.messages.values() if message.topic == IGNORED]

    def of(self, rank: int | None) -> list[SampledLine]:
        """Its statements that are new since its last step, and that no message of the catalogue accounts for."""
        last_steps = {mark.location.file: mark.location for mark in self._progress.steps_by(rank)}
        return [
            mark
            for mark in self._telling(self._unknown.of(rank, None))
            if not ((step := last_steps.get(mark.location.file)) and mark.first_location.is_before(step))
            and (step or not self._progress.went_on_after(mark.location))
        ]

    def after(self, location: Location, rank: int | None) -> list[SampledLine]:
        return list(self._telling(self._unknown.around(location, rank)[1]))

    @property
    def has_noise(self) -> bool:
        return bool(self._noise)

    def is_noise(self, text: str) -> bool:
        """By a site's rules."""
        return any(
            any(literal in text for literal in each.literals) and matches(each.pattern, text) for each in self._noise
        )

    @cached_property
    def _unknown(self) -> ByPrinter:
        """The statements that are not a launcher's, and that no message accounts for."""
        plain = self._events.about("leaving", "checkpoint", "evaluation", "unknown-warning")
        unexplained = {event.message.id for event in plain if event.role == "context"}
        known = (event.location for event in self._events.all if event.message.id not in unexplained)
        keys = pl.Series([(at.file << 32) + at.line for at in known if at.line], dtype=pl.UInt64)
        return self._progress.statements_where(~LINE_KEY.is_in(keys.implode()) & ~has("launcher"))

    def _telling(self, statements: Iterable[SampledLine]) -> Iterator[SampledLine]:
        for mark in statements:
            only_counts = mark.counted and not mark.sounds_like_trouble
            if not (only_counts or self.is_noise(mark.text)):
                yield mark
