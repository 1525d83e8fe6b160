"""A progress bar on stderr, for input that takes long enough to need one."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

OnProgress = Callable[[int, int], None]  # how much is done, and the total

_QUIET_SECONDS = 0.5


@contextmanager
def on_stderr(of_jobs: bool = False) -> Iterator[OnProgress | None]:
    began = time.monotonic()
    with ExitStack() as shown:
        bar = cache(lambda: shown.enter_context(_bar(of_jobs)))

        def update(done: int, total: int) -> None:
            if time.monotonic() - began > _QUIET_SECONDS:
                bar()(done, total)

        yield update if sys.stderr.isatty() else None


@contextmanager
def _bar(of_jobs: bool) -> Iterator[OnProgress]:
    from rich.console import Console  # slow to import
    from rich.progress import BarColumn, DownloadColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

    count = MofNCompleteColumn() if of_jobs else DownloadColumn()
    bar = Progress("Reading", BarColumn(), count, TimeRemainingColumn(), console=Console(stderr=True), transient=True)
    with bar:
        task = bar.add_task("", visible=False)
        yield lambda done, total: bar.update(task, completed=done, total=max(total, done), visible=True)
