"""The kept runs in the store: list, open, rename and delete them."""

import secrets
import shutil
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache
from pathlib import Path

from stallscope.analyzer import InputError
from stallscope.analyzer.analysis import Examination
from stallscope.analyzer.explore.log_search import Logs
from stallscope.analyzer.runs.store import MANIFEST, Run, open_run, time_kept
from stallscope.app.dashboard import cache
from stallscope.app.inert import inert

_NAME_FILE = "name.txt"
_LONGEST_NAME = 120


class NotFound(InputError):
    pass


@dataclass(frozen=True)
class Entry:
    id: str
    name: str
    created: datetime | None
    summary: cache.Summary | None  # None until it is analysed
    problem: str | None = None


@dataclass(frozen=True)
class OpenRun:
    examination: Examination
    tables: Run
    logs: Logs


def name_of(run: Path) -> str:
    try:
        return (run / _NAME_FILE).read_text(encoding="utf-8", errors="replace").strip() or run.name
    except OSError:
        return run.name


def set_name(run: Path, name: str) -> None:
    if not (name := inert(name).strip()[:_LONGEST_NAME]):
        raise InputError("a run's name cannot be empty")
    unfinished = run / f".{secrets.token_hex(4)}"
    unfinished.write_text(name, encoding="utf-8")
    unfinished.replace(run / _NAME_FILE)


class Library:
    def __init__(self, store: Path, scratch: Path) -> None:
        self.store, self._scratch = store, scratch

    def folder(self, run_id: str) -> Path:
        """Only a name that the store lists is ever joined to a path."""
        for folder in self.store.iterdir():
            if folder.name == run_id and _is_run(folder):
                return folder
        raise NotFound("There is no such run. It may have been deleted.")

    def entries(self) -> list[Entry]:
        """The newest first."""
        found = [_entry(folder) for folder in self.store.iterdir() if _is_run(folder)]
        return sorted(found, key=lambda entry: (entry.created.timestamp() if entry.created else 0, entry.id))[::-1]

    def open(self, run_id: str) -> OpenRun | None:
        """None until it is analysed."""
        folder = self.folder(run_id)
        try:
            return _open(folder, cache.key_of(folder))
        except LookupError:
            return None

    def delete(self, run_id: str) -> None:
        """The rename takes it out of the store whole."""
        folder = self.folder(run_id)
        shutil.rmtree(folder.rename(self._scratch / secrets.token_hex(6)), ignore_errors=True)
        cache.forget(folder)


def _is_run(folder: Path) -> bool:
    try:
        return not folder.name.startswith(".") and (folder / MANIFEST).is_file()
    except OSError:
        return False


def _entry(folder: Path) -> Entry:
    try:
        return Entry(folder.name, name_of(folder), time_kept(folder), cache.summary(folder))
    except InputError as error:
        return Entry(folder.name, name_of(folder), None, None, str(error).removeprefix(f"{folder}: "))


@lru_cache(maxsize=4)
def _open(folder: Path, key: str) -> OpenRun:
    if (examination := cache.examination(folder)) is None:
        raise LookupError(key)  # a result would be remembered
    tables = open_run(folder)
    logs = Logs(tables, examination.diagnosis.topology.ranks, examination.details.log_index)
    return OpenRun(examination, tables, logs)
