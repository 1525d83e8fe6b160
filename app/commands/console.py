"""Stdout, stderr, the files of reports, and the exit status."""

import errno
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NoReturn

from stallscope.app.inert import inert, without_ci_commands
from stallscope.parsers.errors import InputError

GATE_MET = 1
USAGE_ERROR = 2
OWN_FAULT = 3
INTERRUPTED = 130
PLEASE_REPORT = "this is a fault in stallscope, not in your input; please report it with the lines above"
_STREAMS = ("/dev/std", "/dev/fd/", "/proc/")


def write(report: str) -> None:
    try:
        sys.stdout.buffer.write(report.encode())
        sys.stdout.flush()
    except BrokenPipeError:  # `| head` has seen enough; keep the flush at exit quiet too
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def save(report: str, path: Path) -> None:
    """An earlier report stays until the new one is whole, wherever a file can be put in its place."""
    if str(path).startswith(_STREAMS) or (path.exists() and not (path.is_file() and os.access(path, os.W_OK))):
        path.write_text(report, encoding="utf-8")
        return
    target = path.resolve()
    unfinished = target.with_name(f".stallscope-{os.urandom(6).hex()}")
    try:
        unfinished.write_text(report, encoding="utf-8")
        if target.exists():
            unfinished.chmod(target.stat().st_mode)
        unfinished.replace(target)
    except OSError as error:
        if error.errno not in (errno.EACCES, errno.EPERM, errno.EROFS, errno.EBUSY):  # another's folder, or a mount
            raise
        target.write_text(report, encoding="utf-8")
    finally:
        with suppress(OSError):
            unfinished.unlink()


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
