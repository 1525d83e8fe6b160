"""The jobs that `--each` is given: in paths, folders, archives and stores, with the sacct tables beside them."""

import hashlib
import os
import re
import shutil
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath

from stallscope.analyzer.fleet import kept, late_source
from stallscope.analyzer.jobs import grouping
from stallscope.analyzer.jobs.inventory import Inventory, as_files, as_locations
from stallscope.analyzer.jobs.ledger import Ledger
from stallscope.analyzer.runs.store import MANIFEST, is_run_folder, is_store, runs_in
from stallscope.parsers.errors import InputError
from stallscope.parsers.intake.job_ids import job_id
from stallscope.parsers.intake.locations import Location, find_files, printable
from stallscope.parsers.intake.sources import opened

_OUTPUT = re.compile(r"(.+)\.(?:out|err)")


@dataclass(frozen=True)
class Job:
    path: str  # as reports show it
    files: tuple[Location, ...] = ()
    kept: Path | None = None
    rows: Location | None = None  # its own, of a table that the jobs share
    error: str | None = None
    origin: str = ""

    @property
    def all_files(self) -> tuple[Location, ...]:
        return (*self.files, self.rows) if self.rows else self.files

    @property
    def names(self) -> list[str]:
        """Those that may hold its id."""
        path = PurePosixPath(self.path)
        return [path.stem if _OUTPUT.fullmatch(path.name) else path.name, *(job_id(f.name) or "" for f in self.files)]

    @property
    def state_of_files(self) -> str:
        """It changes when they do. Standard input and an upload have none."""
        stats = [each.path.stat() if each.path and each.path.is_file() else None for each in self.files]
        if not self.origin.startswith("/") or not any(stats):
            return ""
        return digest(repr([stat and (stat.st_size, stat.st_mtime_ns) for stat in stats]).encode())


@dataclass
class Found:
    jobs: list[Job] = field(default_factory=list)
    ledgers: list[Ledger] = field(default_factory=list)
    strays: list[str] = field(default_factory=list)  # files of a folder of jobs that belong to none of them

    def rows_of(self, job: Job, job_id: str | None = None) -> Location | None:
        found = (each.rows_of(each.id_of(job.names)) or each.rows_of(job_id) for each in self.ledgers)
        return next(filter(None, found), None)


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


def digest_of_rows(rows: Location | None) -> str:
    """It stays the same where only their place in the table has changed."""
    return digest(b" ".join(rows.data.split())) if rows and rows.data else ""


def of_paths(paths: Sequence[str], scratch: Callable[[], Path], is_one_each: bool = False) -> Found:
    """A path is a job, unless it holds several, or is a store or the others' sacct table.

    The jobs of an archive are unpacked into the folder that `scratch` gives.
    """
    for path in paths:
        if path != "-" and not os.path.exists(path):  # noqa: PTH110  (never raises)
            raise InputError(f"{path}: no such file or folder")
    found = Found()
    by_real = {os.path.realpath(path): path for path in paths}  # a job given twice is no repeat
    for real, path in by_real.items():
        folder = Path(path)
        if os.path.isfile(folder / MANIFEST):  # noqa: PTH113
            found.jobs.append(Job(printable(path), kept=Path(real)))
        elif path != "-" and is_store(folder):
            runs = runs_in(Path(real))
            own = (run for run in runs if not kept.read(run, is_strict=False).is_sample)
            found.jobs += (Job(printable(path if len(runs) == 1 else str(folder / r.name)), kept=r) for r in own)
        else:
            try:
                files = [_on_disk(each, scratch) for each in find_files([path], is_run_folder)]
                within = None if is_one_each else of_files(files, scratch, trusts_names=len(by_real) == 1)
            except InputError as error:
                found.jobs.append(Job(printable(path), error=printable(str(error))))
            else:
                _add(found, within, files, path, "" if path == "-" else real)
    return _with_loose_files_sorted(found)


def of_files(
    locations: Sequence[Location], scratch: Callable[[], Path], trusts_names: bool, shares_source: bool = False
) -> Found | None:
    """The jobs in these files, under names that are relative as theirs are. None if they are one job.

    With `shares_source`, each job also gets the Python files that lie beside the jobs.
    """
    split = grouping.split(Inventory(locations).files, trusts_names)
    if len(split.jobs) == 1:
        return None
    tables = [file for file in split.strays if file.signs.is_accounting]
    code = [file for file in split.strays if shares_source and file.name.endswith(".py")]
    located = as_locations([*(file for job in split.jobs for file in job.files), *tables, *code], scratch)
    shared = late_source.usable(located[file] for file in code)
    found = Found(strays=[file.name for file in split.strays if file not in located])
    found.ledgers += filter(None, (Ledger.at(located[file]) for file in tables))
    for name, job in sorted(zip(split.names, split.jobs, strict=True), key=lambda named: named[0]):
        files = tuple(replace(located[file], name=file.name.removeprefix(f"{name}/")) for file in job.files)
        found.jobs.append(Job(name, (*files, *shared), origin=name))
    return found


def _on_disk(location: Location, scratch: Callable[[], Path]) -> Location:
    """With an absolute path, since a cluster's workers have other working folders. A pipe can be read only once."""
    if location.error or (location.path and location.path.is_file()):
        return replace(location, path=location.path and location.path.absolute())
    path = scratch() / os.urandom(8).hex()
    with path.open("wb") as copy, opened(location.path) if location.path else sys.stdin.buffer as pipe:
        shutil.copyfileobj(pipe, copy)
    return replace(location, path=path)


def _add(found: Found, within: Found | None, files: Sequence[Location], path: str, real: str) -> None:
    """The one job of a path, or those `within` it."""
    if within is None:
        found.jobs.append(Job(printable(path), tuple(files), origin=printable(real)))
        return
    is_a_folder = Path(path).is_dir()

    def below(top: str, name: str) -> str:
        """The name of an archive's member begins with the archive's."""
        return printable(str(Path(top, name if is_a_folder else name.removeprefix(f"{files[0].name}/"))))

    found.jobs += (replace(j, path=below(path, j.path), origin=real and below(real, j.path)) for j in within.jobs)
    found.ledgers += within.ledgers
    found.strays += (below(path, name) for name in within.strays)


def _with_loose_files_sorted(found: Found) -> Found:
    """Of the files that were given one by one, those of one job are joined, and an sacct table serves the others.

    A host's log beside them is no job.
    """
    loose = {job.files[0]: job for job in found.jobs if [each.name for each in job.files] == [job.path]}
    tables = {location: table for location in loose if (table := Ledger.at(location))}
    files = as_files([location for location in loose if location not in tables])
    jobs: dict[Job, Job | None] = {loose[location]: None for location in tables}
    has_a_job = len(found.jobs) > len(tables) + sum(file.signs.is_of_a_host for file in files)
    for group in grouping.by_names(files):
        own = [loose[file.location] for file in group.files]
        if has_a_job and not group.ids and all(file.signs.is_of_a_host for file in group.files):
            jobs |= dict.fromkeys(own)
            found.strays += (job.path for job in own)
            continue
        main = next(job for job in own if job.path == group.main_name)
        jobs |= dict.fromkeys(own) | {own[0]: replace(main, files=tuple(file.location for file in group.files))}
    left = [new for job in found.jobs if (new := jobs.get(job, job))]
    return replace(found, jobs=left, ledgers=[*found.ledgers, *tables.values()])


def of_ledgers(ledgers: Sequence[Ledger]) -> Found:
    """Each job that these tables list, where there are no logs."""
    rows = ((each, job, each.rows_of(job)) for each in ledgers for job in each.job_ids)
    return Found([Job(f"{each.location.name}#{job}", (own,)) for each, job, own in rows if own])
