"""Which files make one job."""

import hashlib
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath

from stallscope.analyzer.fleet.ledger import Ledger
from stallscope.analyzer.runs.store import MANIFEST, is_run_folder, is_store, runs_in
from stallscope.parsers.errors import InputError
from stallscope.parsers.formats.project_files import kind_of
from stallscope.parsers.intake.job_ids import job_id, numbers_in
from stallscope.parsers.intake.locations import Location, find_files, printable

_OUTPUT = re.compile(r"(.+)\.(?:out|err)")
_PART_OF_A_JOB = re.compile(r"(?i)(?:rank|attempt|worker|task)?[._-]?[0-9]{1,3}")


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


def of_paths(paths: Sequence[str]) -> Found:
    """A path is a job, unless it is a store, a folder of several batch jobs' output, or the others' sacct table."""
    for path in paths:
        if path != "-" and not os.path.exists(path):  # noqa: PTH110  (never raises)
            raise InputError(f"{path}: no such file or folder")
    found, files = Found(), []
    for real, path in {os.path.realpath(path): path for path in paths}.items():  # a job given twice is no repeat
        folder = Path(path)
        if path == "-":
            found.jobs.append(Job(path, (Location(path, None),)))
        elif os.path.isfile(folder / MANIFEST):  # noqa: PTH113
            found.jobs.append(Job(printable(path), kept=Path(real)))
        elif is_store(folder) and len(runs := runs_in(Path(real))) > 0:
            found.jobs += (Job(printable(path if len(runs) == 1 else str(folder / r.name)), kept=r) for r in runs)
        elif not folder.is_dir():
            files += _absolute(find_files([path], is_run_folder))
            found.jobs.append(Job(printable(path), (files[-1],), origin=printable(real)))
        else:
            _add_folder(found, path, real)
    jobs = list(_with_both_streams(found.jobs))
    tables = {
        job.path: table
        for job in jobs
        if job.files[:1] and job.path == job.files[0].name
        if (table := Ledger.at(job.files[0]))
    }
    if len(tables) < len(jobs):
        jobs, found.ledgers = [job for job in jobs if job.path not in tables], [*found.ledgers, *tables.values()]
    return replace(found, jobs=jobs)


def _add_folder(found: Found, path: str, real: str) -> None:
    try:
        files = _absolute(find_files([path], is_run_folder))
    except InputError as error:
        found.jobs.append(Job(printable(path), error=printable(str(error))))
        return
    if not (by_id := _by_id(each.name for each in files)):
        found.jobs.append(Job(printable(path), tuple(files), origin=printable(real)))
        return
    within = split(files, by_id)
    for job in within.jobs:
        shown = {"path": printable(str(Path(path, job.path))), "origin": printable(f"{real}/{job.path}")}
        found.jobs.append(Job(files=job.files, **shown))  # type: ignore[arg-type]
    found.ledgers += within.ledgers
    found.strays += (printable(str(Path(path, name))) for name in within.strays)


def _absolute(files: Iterable[Location]) -> list[Location]:
    """A cluster's workers have other working folders."""
    return [replace(each, path=each.path and each.path.absolute()) for each in files]


def _with_both_streams(jobs: Sequence[Job]) -> Iterator[Job]:
    """`train.out` and `train.err`."""
    pairs: dict[str, Job] = {}
    for job in jobs:
        stream = _OUTPUT.fullmatch(job.origin) if len(job.files) == 1 and job.files[0].name == job.path else None
        if other := pairs.get(key := f"{stream[1]}.out" if stream else job.path):
            job = replace(job if job.path.endswith(".out") else other, files=other.files + job.files)
        pairs[key] = job
    yield from pairs.values()


def _by_id(names: Iterable[str]) -> dict[str, str]:
    """For each file of one of several batch jobs, that job's output."""
    listed = sorted(names, key=lambda name: (not name.endswith(".out"), name))
    outputs: dict[str, str] = {}
    for name in listed:
        if "/" not in name and (found := job_id(name)):
            outputs.setdefault(found, name)
    if len(outputs) < 2:
        return {}
    owners = {name: [each for each in (job_id(name), *numbers_in(name)) if each in outputs] for name in listed}
    return {name: outputs[ids[0] or ""] for name, ids in owners.items() if ids}


def in_an_upload(names: Sequence[str]) -> dict[str, str]:
    """The job of each file, if they look like several. The person who uploads them is asked."""
    if by_id := _by_id(names):
        return by_id
    logs = [
        name
        for name in names
        if not (re.search("(?i)sacct|accounting", name) and "/" not in name) and not kind_of(name, b"")
    ]
    streams = {name: found[1] for name in logs if "/" not in name and (found := _OUTPUT.fullmatch(name))}
    jobs = {name: name.partition("/")[0] for name in logs if "/" in name} | streams
    stems = {re.sub("[0-9]{1,4}", "", job) for job in streams.values()}
    is_one = len(jobs) < len(logs) or len(stems) == 1 or all(map(_PART_OF_A_JOB.fullmatch, jobs.values()))
    return jobs if len(set(jobs.values())) > 1 and not is_one else {}


def split(files: Sequence[Location], jobs: dict[str, str]) -> Found:
    found, by_job = Found(), defaultdict(list)
    for each in files:
        if job := jobs.get(each.name):
            by_job[job].append(replace(each, name=each.name.removeprefix(f"{job}/")))
        elif table := Ledger.at(each):
            found.ledgers.append(table)
        else:
            found.strays.append(each.name)
    found.jobs = [Job(job, tuple(own), origin=job) for job, own in sorted(by_job.items())]
    return found
