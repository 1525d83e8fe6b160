"""The runs of a store, with their names and records."""

import secrets
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property
from pathlib import Path

from stallscope.analyzer.analysis import analyse, hosts_in
from stallscope.analyzer.fleet import cache, copies
from stallscope.analyzer.fleet.cache import Refusal, Report
from stallscope.analyzer.fleet.records import Listed, Record, telling_name
from stallscope.analyzer.result import Diagnosis, SeenBefore
from stallscope.analyzer.runs.migration import up_to_date
from stallscope.analyzer.runs.store import MANIFEST, Origin, heading_of, open_run, runs_in
from stallscope.parsers.errors import InputError, describe_error
from stallscope.parsers.intake import permissions
from stallscope.parsers.intake.locations import printable

_NAME_FILE = "name.txt"
_MOST_NAMED = 5
SAMPLE = "Sample: "  # begins the origin of a sample that was opened in the dashboard


@dataclass(frozen=True)
class Kept:
    folder: Path
    given_name: str
    created: datetime | None = None
    origin: Origin = Origin()  # noqa: RUF009  (it is frozen)
    record: Record | None = None  # None until it is analysed
    problem: str | None = None

    @cached_property
    def id(self) -> str:
        return self.folder.name

    @cached_property
    def name(self) -> str:
        is_named_by_hand = not self.id.startswith("run-")
        told = telling_name(self.origin.path, self.record) if self.record and not is_named_by_hand else ""
        return self.given_name or told or printable(self.origin.name or self.id)

    @property
    def is_sample(self) -> bool:
        """Runs of format 5 can show it only by their name, or by the folder that they were read from."""
        is_named_so = self.origin.path.startswith(SAMPLE) or self.given_name.startswith(SAMPLE)
        return is_named_so or "/stallscope/samples/" in self.origin.path

    @cached_property
    def when(self) -> str:
        """When the job ended, or else when it was kept."""
        kept = self.created.isoformat(timespec="seconds") if self.created else ""
        return (self.record and self.record.accounting.ended) or kept

    @cached_property
    def words(self) -> str:
        """What a search looks in."""
        said: list[str | None] = [self.name, self.id, self.origin.path, self.problem]
        if record := self.record:
            job = record.accounting
            said += [record.cause, record.kind, record.headline, record.summary, record.signature, record.fingerprint]
            said += [job.job_id, job.name, job.user, *job.hosts]
        return " ".join(filter(None, said)).casefold()

    @cached_property
    def listed(self) -> Listed | None:
        return Listed(self.id, self.name, self.record) if self.record else None


def read(folder: Path, is_strict: bool = True) -> Kept:
    """Unless it is strict, the record may be an earlier release's."""
    name = ""
    with suppress(OSError), open(f"{folder}/{_NAME_FILE}", encoding="utf-8", errors="replace") as file:  # noqa: PTH123
        name = file.read().strip()
    try:
        with open(f"{folder}/{MANIFEST}", "rb", 0) as binary:  # noqa: PTH123  (a Path would take half the time)
            manifest = binary.read()
        (created, origin), key = heading_of(folder, manifest), cache.key_of(folder, manifest)
    except (OSError, InputError) as error:
        return Kept(folder, name, problem=describe_error(error).removeprefix(f"{folder}: "))
    record = cache.load(folder, Record, key if is_strict else "")
    refusal = None if record else cache.load(folder, Refusal, key)
    return Kept(folder, name, created, origin, record, refusal.error if refusal else None)


def set_name(run: Path, name: str) -> None:
    unfinished = run / f".{secrets.token_hex(4)}"
    unfinished.write_text(name, encoding="utf-8")
    permissions.restrict(unfinished, [run / MANIFEST])
    unfinished.replace(run / _NAME_FILE)


def analysed(folder: Path) -> Report:
    """Once for each release, unless the store is read-only."""
    if report := cache.load(folder, Report):
        return report
    with up_to_date(open_run(folder)) as run:
        report = Report(analyse(run), hosts_in(run))
    with suppress(OSError):
        cache.save(folder, report)
    return report


class History:
    """The jobs of a store. One that was kept several times counts once, and a sample not at all."""

    def __init__(self, runs: Sequence[Kept]) -> None:
        self._by_id = {each.id: each for each in runs}
        self.replacements = copies.replacements([each for each in runs if not each.is_sample])
        self.without_copies = [each for each in runs if each.id not in self.replacements]
        self.current = [each for each in self.without_copies if not each.is_sample]

    @classmethod
    def of(cls, store: Path) -> "History":
        return cls([read(folder, is_strict=False) for folder in runs_in(store)])

    @cached_property
    def _by_fingerprint(self) -> dict[str, list[Kept]]:
        alike: dict[str, dict[object, Kept]] = defaultdict(dict)
        for each in sorted(self.current, key=lambda each: (each.when, each.origin.read_at, each.id)):
            if each.record and each.record.incident is not None:
                alike[each.record.incident].setdefault(_failure(each, each.record), each)
        return {fingerprint: list(own.values()) for fingerprint, own in alike.items()}

    @cached_property
    def _places(self) -> dict[object, int]:
        numbered = (pair for own in self._by_fingerprint.values() for pair in enumerate(own))
        return {_failure(each, each.record): place for place, each in numbered if each.record}

    def copies_of(self, run: Path) -> list[Kept]:
        """The other runs of its job, the one that counts first."""
        head = self.replacements.get(run.name) or self._by_id.get(run.name)
        others = [head, *self._replaced[head.id]] if head else []
        return [each for each in others if each.id != run.name and each.folder.exists()]

    @cached_property
    def _replaced(self) -> dict[str, list[Kept]]:
        found = defaultdict(list)
        for name, head in self.replacements.items():
            found[head.id].append(self._by_id[name])
        return found

    def name_of(self, run: Path) -> str:
        return self._by_id[run.name].name if run.name in self._by_id else ""

    def added_to(self, diagnosis: Diagnosis, run: Path) -> Diagnosis:
        """A run is told of those that ended before it, and one that had no record yet of all."""
        record, own = Record.of(diagnosis), self._by_id.get(run.name)
        alike = self._by_fingerprint.get(record.fingerprint, [])
        count = self._places.get(own and _failure(own, record), len(alike))
        if (
            not count
            or run.name in self.replacements
            or (own and own.is_sample)
            or record.state in ("finished", "unknown")
        ):
            return diagnosis
        latest = tuple(printable(each.id) for each in reversed(alike[max(0, count - _MOST_NAMED) : count]))
        return replace(diagnosis, seen_before=SeenBefore(count, alike[0].when, alike[count - 1].when, latest))


def _failure(run: Kept, record: Record) -> object:
    """The same for logs that were kept twice. Without a time, they cannot be told from a job that failed alike."""
    return record.fingerprint, (run.origin.path, record.accounting) if record.accounting.ended else run.id


def concluded(report: Report, run: Path, is_new: bool) -> Diagnosis:
    """Save the report of a run that has just been kept, and tell of its fault's history in the store that it is in."""
    run = run.resolve()
    history = History.of(run.parent) if len(runs_in(run.parent)) > 1 else History([])
    if is_new:
        with suppress(OSError):
            cache.save(run, report, is_new=True)
    return history.added_to(report.diagnosis, run)
