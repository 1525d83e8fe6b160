"""What one server holds."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from stallscope.analyzer import InputError
from stallscope.analyzer.runs.scratch import scratch_in
from stallscope.app.dashboard.library import Library
from stallscope.app.dashboard.opinions import Opinions
from stallscope.app.dashboard.tasks import Tasks
from stallscope.app.dashboard.uploads import IDLE_SECONDS, Uploads
from stallscope.parsers.errors import describe_error


@dataclass(frozen=True)
class State:
    library: Library
    tasks: Tasks
    uploads: Uploads
    opinions: Opinions | None = None


@contextmanager
def opened(store: Path, rules: str = "", opinions: Opinions | None = None) -> Iterator[State]:
    with ExitStack() as stack:
        try:
            store.mkdir(mode=0o700, parents=True, exist_ok=True)  # logs hold paths and tokens
            scratch = stack.enter_context(scratch_in(store))
        except OSError as error:
            raise InputError(f"{store}: cannot store runs there: {describe_error(error)}") from error
        tasks, closing = Tasks(store, scratch, rules), threading.Event()
        uploads = Uploads(tasks)
        stack.callback(tasks.close)
        stack.callback(closing.set)
        threading.Thread(target=_sweep, args=(uploads, closing), daemon=True).start()
        yield State(Library(store, scratch), tasks, uploads, opinions)


def _sweep(uploads: Uploads, closing: threading.Event) -> None:
    while not closing.wait(IDLE_SECONDS / 10):
        uploads.abandon_idle()
