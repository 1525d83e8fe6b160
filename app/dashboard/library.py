"""The runs in the store: list, open, rename and delete them."""

import os
import secrets
import shutil
import threading
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

from stallscope.analyzer import InputError
from stallscope.analyzer.comparison.examination import Examination
from stallscope.analyzer.explore.log_search import Logs
from stallscope.analyzer.fleet import cache, copies, kept
from stallscope.analyzer.fleet.kept import Kept
from stallscope.analyzer.runs.store import MANIFEST, Run, open_run
from stallscope.app.inert import inert

_LONGEST_NAME = 120
_NO_SUCH_RUN = "There is no such run. It may have been deleted."


class NotFound(InputError):
    pass


@dataclass(frozen=True)
class OpenRun:
    examination: Examination
    tables: Run
    logs: Logs


def name_of(run: Path) -> str:
    return kept.read(run, is_strict=False).name


def set_name(run: Path, name: str) -> None:
    if not (name := inert(name).strip()[:_LONGEST_NAME]):
        raise InputError("a run's name cannot be empty")
    kept.set_name(run, name)


class Library:
    def __init__(self, store: Path, scratch: Path) -> None:
        self.store, self._scratch = store, scratch
        self._known: dict[str, tuple[tuple[int, int], Kept]] = {}
        self._lock = threading.Lock()

    def folder(self, run_id: str) -> Path:
        """Only a name that the store lists is ever joined to a path."""
        if run_id in os.listdir(self.store) and _is_run(self.store / run_id):  # noqa: PTH208
            return self.store / run_id
        raise NotFound(_NO_SUCH_RUN)

    def entries(self) -> list[Kept]:
        """The newest first. A run is read again only when its folder has changed, or it had no record yet."""
        with self._lock, os.scandir(self.store) as listed:
            known, self._known = self._known, {}
            for entry in listed:
                try:
                    stamp = entry.stat().st_mtime_ns, entry.inode()
                except OSError:
                    continue
                earlier, run = known.get(entry.name, (None, None))
                if run and stamp == earlier and (run.record or not cache.has_any(run.folder)):
                    self._known[entry.name] = stamp, run
                elif _is_run(folder := self.store / entry.name):
                    self._known[entry.name] = stamp, kept.read(folder)
            runs = [run for _, run in self._known.values()]
        return sorted(runs, key=lambda run: (run.created.timestamp() if run.created else 0, run.id), reverse=True)

    def open(self, run_id: str) -> OpenRun | None:
        """None until it is analysed."""
        folder = self.folder(run_id)
        try:
            return _open(folder, cache.key_of(folder))
        except LookupError:
            return None

    def with_history(self, run_id: str, examination: Examination) -> Examination:
        history = kept.History(self.entries())
        return replace(examination, diagnosis=history.added_to(examination.diagnosis, self.store / run_id))

    def delete(self, run_ids: Collection[str]) -> None:
        """Delete these runs, with the unlisted copies that hold nothing more. Some may be gone already."""
        runs = self.entries()
        history, wanted = kept.History(runs), set(run_ids)
        if not (found := [run for run in runs if run.id in wanted]):
            raise NotFound(_NO_SUCH_RUN)
        for run in (run for run in found if run.folder.exists()):
            hidden = [] if run.id in history.replacements else [each.folder for each in history.copies_of(run.folder)]
            for each in [*(copy for copy in hidden if copies.holds_all_of(run.folder, copy)), run.folder]:
                # The rename takes it out of the store whole.
                shutil.rmtree(each.rename(self._scratch / secrets.token_hex(6)), ignore_errors=True)
                cache.forget(each)


def _is_run(folder: Path) -> bool:
    return not folder.name.startswith(".") and os.path.isfile(f"{folder}/{MANIFEST}")  # noqa: PTH113  (never raises)


@lru_cache(maxsize=4)
def _open(folder: Path, key: str) -> OpenRun:
    if (examination := cache.load(folder, Examination)) is None:
        raise LookupError(key)  # a result would be remembered
    tables = open_run(folder)
    logs = Logs(tables, examination.diagnosis.topology.ranks, examination.details.log_index)
    return OpenRun(examination, tables, logs)
