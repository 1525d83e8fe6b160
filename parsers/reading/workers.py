"""Run tasks side by side, and take their results in order."""

import ctypes
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from msgspec import Struct

_MOST_THREADS = 8
_Result = TypeVar("_Result")


class Workers(Struct, frozen=True):
    executor: Executor
    count: int
    shared_folder: Path | None = None  # where workers on other hosts leave large tables

    def in_order(self, tasks: Iterable[Callable[[], _Result] | _Result]) -> Iterator[_Result]:
        """Only a few tasks are in memory at once. What is not a task is passed on in its turn."""
        running: deque[Future[_Result]] = deque()
        for task in tasks:
            running.append(self.executor.submit(task) if callable(task) else _finished(task))
            if len(running) > self.count + 1:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()


def _finished(result: _Result) -> Future[_Result]:
    future: Future[_Result] = Future()
    future.set_result(result)
    return future


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def release_freed_memory() -> None:
    """glibc keeps what the workers freed, and neither polars nor Python's small objects can use it."""
    with suppress(AttributeError):  # other C libraries lack the call
        ctypes.CDLL(None).malloc_trim(0)


@contextmanager
def threads(most: int = _MOST_THREADS) -> Iterator[Workers]:
    executor = ThreadPoolExecutor(count := min(core_count(), most))
    try:
        yield Workers(executor, count)
    finally:
        executor.shutdown(cancel_futures=True)
