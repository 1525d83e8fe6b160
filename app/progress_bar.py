"""A progress bar on stderr, for input that takes long enough to need one."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

_QUIET_SECONDS = 0.5


@contextmanager
def on_stderr(of_jobs: bool = False) -> Iterator[Callable[[int, int], None] | None]:
    if not sys.stderr.isatty():
        yield None
        return
    from rich.console import Console
    from rich.progress import BarColumn, DownloadColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

    count = MofNCompleteColumn() if of_jobs else DownloadColumn()
    bar = Progress("Reading", BarColumn(), count, TimeRemainingColumn(), console=Console(stderr=True), transient=True)
    task, began = bar.add_task(""), time.monotonic()
    with ExitStack() as shown:

        def update(done: int, total: int) -> None:
            bar.update(task, completed=done, total=max(total, done))
            if not bar.live.is_started and time.monotonic() - began > _QUIET_SECONDS:
                shown.enter_context(bar)

        yield update
