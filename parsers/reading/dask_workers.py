"""The workers of an existing Dask cluster that shares this file system."""

import logging
import threading
from collections.abc import Iterator
from concurrent.futures import CancelledError, Executor
from contextlib import contextmanager, suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

from stallscope.parsers.errors import InputError
from stallscope.parsers.reading.workers import Workers

CONNECT_SECONDS = 10
WORKER_SECONDS = 120  # dask-jobqueue's workers wait in a queue
_POLL_SECONDS = 1


@contextmanager
def connected(address: str, shared_folder: Path) -> Iterator[Workers]:
    try:
        import distributed
    except ImportError as error:
        raise InputError("--scheduler needs Dask: pip install 'stallscope[cluster]'") from error
    dask: Any = distributed
    logging.getLogger("distributed").setLevel(logging.CRITICAL)  # its errors come back as exceptions too
    try:
        client = dask.Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"{address}: no Dask scheduler answers there ({error})") from error
    no_worker = InputError(f"{address}: the cluster has had no worker for {WORKER_SECONDS} s")
    with client:
        if not _gets_a_worker(client):
            raise no_worker
        try:
            _check(client, shared_folder)
            executor = client.get_executor(pure=False)
            with _cancelled_without_workers(client, executor, no_worker):
                yield Workers(executor, 2 * sum(client.nthreads().values()), shared_folder)
        except dask.KilledWorker as error:
            raise InputError(f"{address}: workers keep dying on one piece; give them more memory") from error
        except (CancelledError, dask.comm.CommClosedError) as error:
            raise InputError(f"{address}: the connection to the scheduler was lost") from error


def _gets_a_worker(client: Any) -> bool:
    try:
        client.wait_for_workers(1, timeout=WORKER_SECONDS)
    except TimeoutError:
        return False
    return True


@contextmanager
def _cancelled_without_workers(client: Any, executor: Executor, no_worker: InputError) -> Iterator[None]:
    """Raises `no_worker` if the last worker dies and no other comes. Dask would keep the tasks for ever."""
    is_done, is_cancelled = threading.Event(), threading.Event()

    def watch() -> None:
        with suppress(Exception):  # the client is closed, or its tasks report the lost connection
            while not is_done.wait(_POLL_SECONDS):
                if not _gets_a_worker(client):
                    is_cancelled.set()
                    executor.shutdown(wait=False)
                    return

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    except (CancelledError, RuntimeError) as error:  # of a task that was running, or of a new one
        if is_cancelled.is_set():
            raise no_worker from error
        raise
    finally:
        is_done.set()


def _check(client: Any, shared_folder: Path) -> None:
    """With functions of the standard library, which a worker can load even if it lacks stallscope."""
    ours = version("stallscope")
    for worker, theirs in client.run(version, "stallscope", on_error="return").items():
        if theirs != ours:
            raise InputError(f"worker {worker} needs stallscope {ours}, and has {_described(theirs)}")
    for worker, is_there in client.run(Path.is_dir, shared_folder, on_error="return").items():
        if is_there is not True:
            raise InputError(f"worker {worker} cannot see {shared_folder.parent}; run from a folder that is shared")


def _described(answer: object) -> str:
    return answer if isinstance(answer, str) else "none"
