"""Stdout, stderr and the exit status."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

from stallscope.app.inert import inert, without_ci_commands
from stallscope.parsers.errors import InputError

GATE_MET = 1
USAGE_ERROR = 2
OWN_FAULT = 3
INTERRUPTED = 130
STATUSES = (GATE_MET, USAGE_ERROR, OWN_FAULT)
PLEASE_REPORT = "this is a bug in stallscope, not a problem with your input; please report it with the lines above"


def write(report: str) -> None:
    try:
        sys.stdout.buffer.write(report.encode())
        sys.stdout.flush()
    except BrokenPipeError:  # `| head` has seen enough; keep the flush at exit quiet too
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def tell(message: str) -> None:
    print(without_ci_commands(f"stallscope: {inert(message)}"), file=sys.stderr)


def fail(message: str) -> NoReturn:
    tell(message)
    sys.exit(USAGE_ERROR)


@contextmanager
def refusing_bad_input() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        fail(str(error))
