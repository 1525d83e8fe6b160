"""`--fail-on`, over all the jobs of a report."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import cast

from stallscope.analyzer import InputError
from stallscope.analyzer.catalogue.causes import unknown
from stallscope.analyzer.catalogue.site import known_causes
from stallscope.analyzer.comparison import gate
from stallscope.analyzer.result import Confidence
from stallscope.app.reports.contents import Contents


class Gate:
    def __init__(self, fail_on: Sequence[str], least: str | None, rules: Path | None = None) -> None:
        self._fail_on = [name.strip() for listed in fail_on for name in listed.split(",")]
        self._least = cast(Confidence, least or "low")
        known = [*gate.LEVELS, *known_causes(rules)]
        for name in self._fail_on:
            if name not in known:
                raise InputError(f"--fail-on takes failure, warning or causes, and {unknown(name, known)}")
        if least and not fail_on:
            raise InputError("--min-confidence narrows --fail-on, which was not given")

    def is_met(self, contents: Contents, tell: Callable[[str], None]) -> bool:
        rulings = [(job.name, gate.rule_on(job.diagnosis, self._fail_on, self._least)) for job in contents.jobs]
        if any(level in self._fail_on for level in gate.LEVELS):
            unread = gate.Ruling("warning" in self._fail_on, "could not tell whether the job failed: nothing was read")
            rulings += [(each.path, unread) for each in contents.unreadable]
        for name, ruling in rulings:
            if ruling.reason:
                tell(
                    f"{name}: " * contents.is_survey
                    + f"--fail-on is {'' if ruling.trips else 'not '}met: {ruling.reason}"
                )
        return any(ruling.trips for _, ruling in rulings)
