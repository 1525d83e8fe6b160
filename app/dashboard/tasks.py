"""Analyses that wait, run or have ended. Each runs in a worker process."""

import secrets
import shutil
import subprocess
import sys
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import orjson

from stallscope.analyzer import Diagnosis
from stallscope.analyzer.wording import counted
from stallscope.app.dashboard import unfinished, worker
from stallscope.app.dashboard.library import NotFound, name_of
from stallscope.app.dashboard.worker import Order
from stallscope.parsers.errors import describe_error

_AT_ONCE = 2
_SLOW_UPLOAD_BYTES = 64 << 20


@dataclass
class Task:
    name: str
    id: str = field(default_factory=lambda: secrets.token_hex(8))
    is_listed: bool = True
    percent: int | None = None  # of the bytes read; None while it waits for its turn
    run: str | None = None  # when it is done
    error: str | None = None
    notice: str = ""  # what it did with the files
    warning: str = ""  # what it left out
    is_interrupted: bool = False  # then `error` says by what
    batch_size: int = 0  # how many jobs it makes a run of, if several
    doing: str = "Reading"
    jobs: int = 0  # that it seems to hold, while it waits for its owner's answer
    some: str = ""  # of their names
    preview: Diagnosis | None = None  # of a large upload, while its run is stored

    @property
    def has_ended(self) -> bool:
        return bool(self.run or self.error)


class Tasks:
    def __init__(self, store: Path, scratch: Path, rules: str) -> None:
        self._store, self._scratch, self._rules = store, scratch, rules
        self._all: dict[str, Task] = {}
        self._of_run: dict[Path, Task] = {}
        self._unanswered: dict[str, tuple[Order, Path]] = {}
        self._asked_for: set[tuple[Path, int]] = set()
        self.ended_so_far = 0
        self._processes: set[subprocess.Popen[bytes]] = set()
        self._ready: list[subprocess.Popen[bytes]] = []  # at most one, which waits for its order
        self._lock = threading.Lock()
        # A store full of runs to analyse must not hold up an upload.
        self._pool, self._background = ThreadPoolExecutor(_AT_ONCE), ThreadPoolExecutor(1)
        self._is_closing = False
        for upload in unfinished.interrupted(store):
            _interrupt(self._add(Task(upload.name, upload.task, batch_size=upload.batch_size)), "the server stopped")

    def new_folder(self) -> Path:
        folder = self._scratch / secrets.token_hex(8)
        folder.mkdir()
        return folder

    def expect(self, size: int) -> None:
        """Have a worker load its libraries while a large upload arrives."""
        if size > _SLOW_UPLOAD_BYTES and not self._ready:
            with suppress(OSError):  # the analysis will try again, and tell of it
                self._ready.append(self._start_worker(subprocess.PIPE))

    def start(self, order: Order, folder: Path | None = None) -> Task:
        """`folder` holds the order's files, and is removed at the end."""
        task = self._add(Task(order.name, is_listed=order.run is None))  # a run's own page tells of changes to it
        if order.uploads or order.paths:
            self._save_as_unfinished(task)
        is_large = sum(each.size for each in order.uploads) > _SLOW_UPLOAD_BYTES
        self._pool.submit(self._run, task, replace(order, rules=self._rules, wants_preview=is_large), folder)
        return task

    def start_once(self, order: Order) -> Task:
        with self._lock:
            under_way = (task for task in self.listed() if task.name == order.name and not task.has_ended)
            return next(under_way, None) or self.start(order)

    def answer(self, task_id: str, each: bool) -> None:
        """Go on with a task that asked whether it holds several jobs."""
        task = self.get(task_id)
        if asked := self._unanswered.pop(task_id, None):
            task.jobs, task.percent = 0, None
            self._pool.submit(self._run, task, replace(asked[0], each=each), asked[1])

    def dismiss(self, task_id: str) -> None:
        """Take a failure or a notice off the list, or give up an upload that waits for an answer."""
        task = self.get(task_id)
        task.is_listed = False
        if task.has_ended or task.jobs:
            unfinished.remove(self._store, task.id)
        if asked := self._unanswered.pop(task_id, None):
            shutil.rmtree(asked[1], ignore_errors=True)
            task.jobs, task.error = 0, "it was cancelled"

    def analyse(self, run: Path) -> Task:
        """For the pages of a run that was stored by the command line or by another release."""
        with self._lock:
            task = self._of_run.get(run)
            if task is None or task.run:
                task = self._of_run[run] = self._add(Task(name_of(run), is_listed=False, percent=100))
                self._pool.submit(self._run, task, Order(task.name, run), None)
            return task

    def catch_up(self, runs: Sequence[Path]) -> None:
        """Give these their records. Each is tried once, as long as it does not change."""
        with self._lock:
            stamps = {(run, _last_change(run)) for run in runs} - self._asked_for
            self._asked_for |= stamps
        if new := tuple(sorted((run for run, _ in stamps), reverse=True)):
            task = self._add(Task(counted(len(new), "stored run"), doing="Analysing"))
            self._background.submit(self._run, task, Order(task.name, lacking=new), None)

    def forget_ended(self) -> None:
        """Take old failures and notices off the list. An interruption stays until it is dismissed."""
        for task in self.listed():
            task.is_listed = task.is_interrupted or not task.has_ended

    def record_failure(self, name: str, error: str) -> None:
        self._add(Task(name, error=error))

    def get(self, task_id: str) -> Task:
        if task_id not in self._all:
            raise NotFound("The server was restarted since this analysis began. If it ended, its run is in the list.")
        return self._all[task_id]

    def listed(self) -> list[Task]:
        return [
            task
            for task in list(self._all.values())
            if task.is_listed and (not task.run or (task.run == worker.MANY and task.notice))
        ]

    def close(self) -> None:
        self._is_closing = True
        for pool in (self._pool, self._background):
            pool.shutdown(wait=False, cancel_futures=True)
        for process in list(self._processes):
            process.terminate()
        for pool in (self._pool, self._background):
            pool.shutdown()
        for process in self._ready:
            process.communicate()

    def _add(self, task: Task) -> Task:
        self._all[task.id] = task
        return task

    def _save_as_unfinished(self, task: Task) -> None:
        unfinished.save(self._store, unfinished.Upload(task.id, task.name, task.batch_size, self._scratch.name))

    def _run(self, task: Task, order: Order, folder: Path | None) -> None:
        task.percent = 0 if order.uploads or order.paths or order.lacking else 100
        try:
            folder = folder or self.new_folder()
            (folder / "order.json").write_bytes(worker.ORDER.dump_json(order))
            outcome = self._follow(task, order, folder)
        except (OSError, ValueError) as error:
            outcome = {"error": f"the analysis could not start: {describe_error(error)}"}
        if folder and "jobs" in outcome:
            self._unanswered[task.id] = order, folder
            task.some, task.jobs, task.is_listed = outcome["some"], int(outcome["jobs"]), True
            return
        if folder:
            shutil.rmtree(folder, ignore_errors=True)
        if "run" in outcome or not self._is_closing:
            unfinished.remove(self._store, task.id)
        if "died" in outcome and task.batch_size:
            _interrupt(task, outcome["died"])
        else:
            task.run, task.error = outcome.get("run"), outcome.get("error") or outcome.get("died")
        task.preview = None
        self.ended_so_far += 1

    def _start_worker(self, stdin: int | None, *order_file: Path) -> subprocess.Popen[bytes]:
        # -P: a `parsers.py` or `signal.py` in the user's current folder must not be imported.
        command = [sys.executable, "-P", "-m", worker.__name__, *map(str, (self._store, *order_file))]
        process = subprocess.Popen(command, stdin=stdin, stdout=subprocess.PIPE, start_new_session=True)
        self._processes.add(process)
        return process

    def _worker_for(self, order: Order, order_file: Path) -> subprocess.Popen[bytes]:
        with self._lock:
            ready = self._ready.pop() if order.uploads and self._ready else None
        if ready and ready.stdin:
            with suppress(BrokenPipeError), ready.stdin:
                ready.stdin.write(bytes(order_file))
                ready.stdin.flush()
                return ready
            with ready:  # it has died
                self._processes.discard(ready)
        return self._start_worker(None if "-" in order.paths else subprocess.DEVNULL, order_file)

    def _follow(self, task: Task, order: Order, folder: Path) -> dict[str, str]:
        outcome: dict[str, str] = {}
        with self._worker_for(order, folder / "order.json") as process:
            for news in map(orjson.loads, process.stdout or ()):
                task.percent = news.pop("percent", task.percent)
                task.notice = f"{task.notice} {news.pop('notice', '')}".strip()
                task.warning = f"{task.warning} {news.pop('warning', '')}".strip()
                if "batch_size" in news:
                    task.batch_size = news.pop("batch_size")
                    self._save_as_unfinished(task)
                if "preview" in news:
                    task.preview, task.doing = worker.DIAGNOSIS.validate_json(news.pop("preview")), "Storing"
                outcome |= news
        self._processes.discard(process)
        if process.returncode < 0 and not outcome:
            return {"died": f"the analysis was killed by signal {-process.returncode}, perhaps for lack of memory"}
        return outcome or {"died": "a bug in stallscope, not a problem with your input; the server printed the details"}


def _interrupt(task: Task, reason: str) -> None:
    missing = f"Some of its {task.batch_size:,} jobs may be missing here" if task.batch_size else "It was not stored"
    task.is_interrupted, task.error = True, f"{reason}. {missing}. Add the files again; no job is counted twice"


def _last_change(run: Path) -> int:
    try:
        return run.stat().st_mtime_ns
    except OSError:
        return 0
