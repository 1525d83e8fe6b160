"""Work on many jobs side by side. One that raises, or kills its process, stops no other."""

import gc
import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Executor, Future, ProcessPoolExecutor, wait
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from stallscope.analyzer.fleet.failures import Failure, attempt
from stallscope.analyzer.runs.scratch import scratch_in
from stallscope.parsers.errors import InputError, describe_error
from stallscope.parsers.reading.workers import core_count

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")
_MOST_PROCESSES = 16
_KILLED = "its analysis was killed, perhaps for lack of memory"


def results(
    work: Callable[[_Item], _Result], items: Sequence[_Item], scheduler: str | None = None, shared: Path | None = None
) -> Iterator[tuple[int, _Result | Failure]]:
    """With their items' numbers, as they come. A cluster's workers must see the folder `shared`."""
    count = min(core_count(), _MOST_PROCESSES, len(items))
    if scheduler:
        yield from _on_a_cluster(work, items, scheduler, shared or Path.cwd())
    elif count < 2:
        yield from enumerate(attempt(work, item) for item in items)
    else:
        waiting = deque(enumerate(items))
        while waiting:
            with _processes(count) as pool:
                suspects = yield from _until_broken(pool, work, waiting, 2 * count)
            for number, item in suspects:
                with _processes(1) as pool:
                    if (yield from _until_broken(pool, work, deque([(number, item)]), 1)):
                        yield number, Failure(_KILLED)


def _until_broken(
    pool: Executor, work: Callable[[_Item], _Result], waiting: deque[tuple[int, _Item]], at_once: int
) -> Generator[tuple[int, _Result | Failure], None, list[tuple[int, _Item]]]:
    """Returns the items that were under way if a process died."""
    running: dict[Future[_Result | Failure], tuple[int, _Item]] = {}
    lost: list[tuple[int, _Item]] = []
    while running or (waiting and not lost):
        while waiting and not lost and len(running) < at_once:
            entry = waiting.popleft()
            try:
                running[pool.submit(attempt, work, entry[1])] = entry
            except BrokenExecutor:
                lost.append(entry)
        for done in wait(running, return_when=FIRST_COMPLETED).done:
            entry = running.pop(done)
            if isinstance(error := done.exception(), BrokenExecutor):
                lost.append(entry)
            else:
                yield entry[0], Failure(_KILLED) if type(error).__name__ == "KilledWorker" else done.result()
    return lost


@contextmanager
def _processes(count: int) -> Iterator[Executor]:
    """Polars must not be forked. Its threads would only be in each other's way."""
    before, others = dict(os.environ), set(multiprocessing.active_children())
    os.environ.setdefault("POLARS_MAX_THREADS", str(max(1, core_count() // count)))
    pool = ProcessPoolExecutor(count, multiprocessing.get_context("spawn"), initializer=_as_a_worker)
    try:
        yield pool
    except BaseException:
        for child in set(multiprocessing.active_children()) - others:
            child.terminate()
        raise
    finally:
        pool.shutdown(cancel_futures=True)
        if "POLARS_MAX_THREADS" not in before:
            del os.environ["POLARS_MAX_THREADS"]


def _as_a_worker() -> None:
    def end_with_the_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    gc.set_threshold(100_000)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent ends it
    threading.Thread(target=end_with_the_parent, daemon=True).start()


def _on_a_cluster(
    work: Callable[[_Item], _Result], items: Sequence[_Item], scheduler: str, shared: Path
) -> Iterator[tuple[int, _Result | Failure]]:
    from stallscope.parsers.reading.dask_workers import connected

    try:
        with scratch_in(shared.absolute()) as folder, connected(scheduler, folder) as workers:
            yield from _until_broken(workers.executor, work, deque(enumerate(items)), 2 * workers.count)
    except OSError as error:
        raise InputError(f"{shared}: cannot write there: {describe_error(error)}") from error
