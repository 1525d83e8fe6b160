"""An sacct table that lists many jobs, from which each is given its own rows."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field

from stallscope.parsers.formats import sacct, table
from stallscope.parsers.intake import decoding
from stallscope.parsers.intake.job_ids import numbers_in
from stallscope.parsers.intake.locations import Location
from stallscope.parsers.intake.sources import READ_ERRORS, open_sources

_Lines = dict[int, str]  # by their numbers


@dataclass
class Ledger:
    location: Location
    _headings: _Lines = field(default_factory=dict)
    _rows: dict[str, _Lines] = field(default_factory=lambda: defaultdict(dict))
    _ids_by_name: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))

    @classmethod
    def at(cls, location: Location) -> "Ledger | None":
        """None if that is some other file."""
        if location.path is None or not location.path.is_file():
            return None
        with suppress(ValueError, *READ_ERRORS):
            for source in open_sources(location, lambda _: None):
                text = decoding.decode(source.stream, lambda *_, **__: None) if source.stream else None
                if text and source.name == location.name and sacct.is_table(text.head):
                    return cls(location)._with(table.whole(text.blocks).decode("utf-8", "replace"))
                break
        return None

    def _with(self, text: str) -> "Ledger":
        for number, line, row in sacct.rows(text):
            if row is None:
                self._headings[number] = line
                continue
            job = row["JobID"].partition(".")[0].partition("+")[0]
            self._rows[job][number] = line
            if "." not in row["JobID"]:
                self._ids_by_name[row.get("JobName", "")].add(job)
        return self

    @property
    def job_ids(self) -> list[str]:
        return list(self._rows)

    def id_of(self, names: list[str]) -> str | None:
        """By a number in one of a job's names, or by a name that only one job has."""
        by_number = (number for name in names for number in (name, *numbers_in(name)) if number in self._rows)
        by_name = (min(ids) for name in names[:1] if len(ids := self._ids_by_name.get(name, set())) == 1)
        return next(by_number, None) or next(by_name, None)

    def rows_of(self, job: str | None) -> Location | None:
        """All lines keep their numbers, so that evidence cites the table as it is."""
        if job is None or job not in self._rows:
            return None
        own, text, reached = self._rows[job], [], 1
        headings = sorted(number for number in self._headings if number < min(own))[-2:]
        for number, line in sorted((own | {number: self._headings[number] for number in headings}).items()):
            text.append("\n" * (number - reached) + line)
            reached = number
        whole = self.location
        return Location(whole.name, None, None, "".join([*text, "\n"]).encode(), whole.source)
