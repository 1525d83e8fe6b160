"""The inputs that an agent asks about: only under the roots, and each read once."""

import os
from collections.abc import Sequence
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path

from stallscope.analyzer import InputError, LoadedRun
from stallscope.analyzer.analysis import diagnosis_of, judge_attempts
from stallscope.analyzer.comparison.difference import Compared
from stallscope.analyzer.comparison.examination import compared
from stallscope.analyzer.digest.gather import gather
from stallscope.analyzer.digest.model import Digest
from stallscope.analyzer.explore import log_index
from stallscope.analyzer.explore.log_search import Logs
from stallscope.analyzer.runs.ingest import kept_run_among
from stallscope.analyzer.runs.one_job import loaded
from stallscope.parsers.intake.locations import find_files

LONGEST_REPLY = 24_000
_MOST_OPEN = 4


class Input:
    def __init__(self, path: str) -> None:
        resources = ExitStack()
        self.run = resources.enter_context(loaded([path], keep_raw=True))
        self.tables = LoadedRun(self.run, resources, [], is_a_store=False)
        self.attempts = judge_attempts(self.run)
        self.diagnosis = self.tables.diagnosis = diagnosis_of(self.run, self.attempts)

    @cached_property
    def digest(self) -> Digest:
        return gather(self.attempts, self.diagnosis, LONGEST_REPLY)

    @cached_property
    def logs(self) -> Logs:
        return Logs(self.run, self.diagnosis.topology.ranks, log_index.of_lines(self.attempts))

    @cached_property
    def compared(self) -> Compared:
        return compared(self.run, self.attempts)


class Workspace:
    def __init__(self, roots: Sequence[Path]) -> None:
        """A relative path is taken from the first root."""
        self.roots = [root.resolve() for root in roots]
        self._open: dict[str, tuple[object, Input]] = {}

    def open(self, typed: str) -> Input:
        """It is read again if its files have changed."""
        path = self._allowed(typed)
        stamp = _stamp(path)
        earlier, found = self._open.pop(path, (None, None))
        if found and earlier != stamp:
            found.tables.close()
        if found is None or earlier != stamp:
            found = Input(path)
        self._open[path] = stamp, found
        for oldest in list(self._open)[:-_MOST_OPEN]:
            self._open.pop(oldest)[1].tables.close()
        return found

    def _allowed(self, typed: str) -> str:
        """In a folder of logs, links that lead out of it are never followed. A stored run's are checked here."""
        path = Path(os.path.realpath(self.roots[0] / typed.replace("\0", "")))
        if not self._holds(path):
            raise InputError(f"{typed}: it is outside the folders that this server may read")
        if not (os.path.isfile(path) or os.path.isdir(path)):  # noqa: PTH112, PTH113  (they never raise)
            raise InputError(f"{typed}: no such file or folder")
        kept = kept_run_among([str(path)])
        if kept and not all(self._holds(each.resolve()) for each in (kept, *kept.rglob("*"))):
            raise InputError(f"{typed}: it has a link out of the folders that this server may read")
        relative = os.path.relpath(path)
        return relative if path.is_relative_to(Path.cwd()) and relative != "-" else str(path)

    def _holds(self, path: Path) -> bool:
        return any(path.is_relative_to(root) for root in self.roots)


def _stamp(path: str) -> object:
    files = [each.path for each in find_files([path], lambda _: False) if each.path and not each.error]
    return [(file, stat.st_size, stat.st_mtime_ns) for file in files for stat in [file.stat()]]
