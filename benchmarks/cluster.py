"""Time `stallscope diagnose --scheduler` on a Dask cluster of its own, and check that the reports equal the local ones.

The cluster listens on loopback only. A worker has one thread, and shares this host's cores with the client. The worker
that is killed is not replaced. The simulated inputs are made in a temporary folder.
"""

import argparse
import importlib
import itertools
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

from diagnose import STALLSCOPE, Write, a_file_for_each_rank, log, of_text, timeline
from distributed import Client, LocalCluster
from workloads import flight_dumps

_LOOPBACK = "127.0.0.1"
_WORKER = [sys.executable, "-m", "distributed.cli.dask_worker", "--nthreads", "1", "--no-nanny", "--no-dashboard"]
_START_SECONDS = 60


class Timed(NamedTuple):
    seconds: float
    report: bytes


class Cluster:
    def __init__(self, local: LocalCluster, client: Client, folder: Path, cleanup: ExitStack) -> None:
        self._scheduler, self._client, self._folder, self._cleanup = local.scheduler, client, folder, cleanup
        self._workers: dict[str, subprocess.Popen[bytes]] = {}
        self._names = map(str, itertools.count())
        self.option = ("--scheduler", local.scheduler_address)

    @property
    def tasks_done(self) -> int:
        return self._scheduler.n_tasks

    def add_worker(self) -> None:
        """It has imported the parsers, as a worker of a lasting cluster has."""
        name = next(self._names)
        own = ["--name", name, "--host", _LOOPBACK, "--dashboard-address", f"{_LOOPBACK}:0"]
        command = [*_WORKER, *own, "--local-directory", self._folder, self._scheduler.address]
        environment = os.environ | {"POLARS_MAX_THREADS": "1", "DASK_LOGGING__DISTRIBUTED": "error"}
        self._workers[name] = self._cleanup.enter_context(subprocess.Popen(command, env=environment))
        self._cleanup.callback(self._workers[name].kill)
        self._client.wait_for_workers(len(self._workers), timeout=_START_SECONDS)
        self._client.run(lambda: importlib.import_module("stallscope.parsers.reading.plan").__name__)

    def kill_a_busy_worker(self, tasks_done: int) -> None:
        """If there are two, and that many tasks are done."""
        busy = [str(worker.name) for worker in list(self._scheduler.workers.values()) if worker.processing]
        if busy and len(self._workers) == 2 and self.tasks_done >= tasks_done:
            self._workers.pop(busy[0]).kill()

    def __len__(self) -> int:
        return len(self._workers)


@contextmanager
def without_workers(folder: Path) -> Iterator[Cluster]:
    options = {"host": _LOOPBACK, "dashboard_address": f"{_LOOPBACK}:0", "scheduler_kwargs": {"dashboard": False}}
    with LocalCluster(n_workers=0, silence_logs=50, **options) as local, Client(local) as client, ExitStack() as stack:
        yield Cluster(local, client, folder, stack)


def works(scale: float) -> Iterator[tuple[str, Write, tuple[str, ...]]]:
    megabytes, dumps = round(300 * scale), 32 * max(1, round(8 * scale))
    yield f"{megabytes} MB log, --store", of_text(lambda _: log(megabytes)), ("--store", "store")
    yield f"{megabytes // 2} MB in 256 files", a_file_for_each_rank(megabytes // 2, 256), ()
    yield f"{megabytes} MB timeline", of_text(lambda _: timeline(megabytes)), ()
    yield f"{dumps} dumps", lambda path, _: flight_dumps.write(path, dumps), ()


def timed(path: Path, *options: str, meanwhile: Callable[[], None] = lambda: None) -> Timed:
    command = [STALLSCOPE, "diagnose", path, "--format", "json", *options]
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        report, errors, began = Path(scratch, "report"), Path(scratch, "errors"), time.monotonic()
        with report.open("wb") as out, errors.open("wb") as err:
            process = subprocess.Popen(command, cwd=scratch, stdout=out, stderr=err)
        while process.poll() is None:
            meanwhile()
            time.sleep(0.01)
        if process.returncode:
            sys.exit(errors.read_text())
        return Timed(time.monotonic() - began, report.read_bytes())


def race(cluster: Cluster, name: str, path: Path, options: tuple[str, ...]) -> str:
    """The cluster has one worker before and after."""
    runs = [timed(path, *options), timed(path, *options, *cluster.option)]
    cluster.add_worker()
    before = cluster.tasks_done
    runs.append(timed(path, *options, *cluster.option))
    tasks = cluster.tasks_done - before
    midway = cluster.tasks_done + tasks // 2
    runs.append(timed(path, *options, *cluster.option, meanwhile=lambda: cluster.kill_a_busy_worker(midway)))
    if len(cluster) != 1:
        sys.exit(f"{name}: it ended before a worker could be killed; use a larger --scale")
    if len({run.report for run in runs}) > 1:
        sys.exit(f"{name}: the reports differ")
    return "".join(f"{run.seconds:10.2f} s" for run in runs) + f"{tasks:8}  {name}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("words", metavar="WORD", nargs="*", help="run only the rows that have one in their name")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the sizes of the inputs")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, without_workers(Path(folder)) as cluster:
        cluster.add_worker()
        print("".join(f"{title:>12}" for title in ("no cluster", "1 worker", "2 workers", "1 killed")) + "   tasks")
        for number, (name, write, options) in enumerate(works(arguments.scale)):
            if not arguments.words or any(word in name for word in arguments.words):
                write(path := Path(folder, f"input-{number}"), 1)
                print(race(cluster, name, path, options), flush=True)


if __name__ == "__main__":
    main()
