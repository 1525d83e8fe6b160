"""The workers of an existing Dask cluster that shares this file system."""

import logging
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

from stallscope.parsers.errors import InputError
from stallscope.parsers.reading.workers import Workers

CONNECT_SECONDS = 10
WORKER_SECONDS = 120  # dask-jobqueue's workers wait in a queue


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
    with client:
        try:
            client.wait_for_workers(1, timeout=WORKER_SECONDS)
        except TimeoutError as error:
            raise InputError(f"{address}: the cluster has had no worker for {WORKER_SECONDS} s") from error
        try:
            _check(client, shared_folder)
            yield Workers(client.get_executor(pure=False), 2 * sum(client.nthreads().values()), shared_folder)
        except dask.KilledWorker as error:
            raise InputError(f"{address}: workers keep dying on one piece; give them more memory") from error
        except (CancelledError, dask.comm.CommClosedError) as error:
            raise InputError(f"{address}: the connection to the scheduler was lost") from error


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
