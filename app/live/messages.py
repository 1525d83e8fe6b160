"""What the wrapper says. Neither saying it nor a fault of its own may disturb the job."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from stallscope.app.inert import inert, without_ci_commands

_said: set[str] = set()


def say(message: str) -> None:
    with suppress(OSError):
        os.write(2, without_ci_commands(f"stallscope: {inert(message)}\n").encode())


def say_once(message: str) -> None:
    if message not in _said:
        _said.add(message)
        say(message)


@contextmanager
def surviving(task: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        say_once(f"cannot {task}: {error.strerror or error}")
    except Exception as error:
        say_once(f"cannot {task}, because of a bug in stallscope; please report it: {error!r}")


def duration(seconds: float) -> str:
    return f"{seconds:.0f} s" if seconds < 120 else f"{seconds / 60:.0f} min"
