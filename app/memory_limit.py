"""Work under `ulimit -v` or `-d`, as on login nodes: give a report or a plain refusal.

Native code that cannot allocate aborts or spins, and no handler can catch that. So the work goes to a child process.
"""

import ctypes
import os
import re
import resource
import signal
import sys
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, NoReturn

from stallscope.app.commands import console
from stallscope.parsers.errors import is_for_lack_of_memory

_MIB = 1 << 20
_LEAST_BYTES, _BYTES_FOR_A_THREAD, _BYTES_FOR_AN_ARENA = 320 * _MIB, 512 * _MIB, 4096 * _MIB
_MARGIN_BYTES = 12 * _MIB  # more than a thread's stack
_POLL_SECONDS, _POLLS_AT_THE_LIMIT = 0.1, 20
_CRASHES = (signal.SIGABRT, signal.SIGSEGV, signal.SIGBUS, signal.SIGILL, signal.SIGKILL)
_PASSED_ON = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_THRESHOLD = -1, -2, -3
_M_ARENA_MAX, _PR_SET_PDEATHSIG = -8, 1


class Limit(NamedTuple):
    size: int
    option: str  # of ulimit
    field: str  # of /proc/PID/status

    def refuse(self) -> NoReturn:
        console.fail(
            f"not enough memory under `ulimit {self.option} {self.size >> 10}`; raise that limit, or run this on a "
            "compute node"
        )


def current() -> Limit | None:
    kinds = {resource.RLIMIT_AS: ("-v", "VmSize"), resource.RLIMIT_DATA: ("-d", "VmData")}
    limits = (Limit(resource.getrlimit(kind)[0], *names) for kind, names in kinds.items())
    return min(
        (each for each in limits if each.size != resource.RLIM_INFINITY and sys.platform == "linux"), default=None
    )


def refuse_if_the_reason(error: BaseException) -> None:
    """Exit with a plain message if a limit on memory explains the error."""
    if (limit := current()) and (is_for_lack_of_memory(error) or _is_reached(os.getpid(), limit)):
        limit.refuse()


def supervise() -> None:
    """Under a limit, return only in a child process that needs little. Call it before polars is imported."""
    if (limit := current()) is None:
        keep_freed_memory()
        return
    if limit.size < _LEAST_BYTES:
        limit.refuse()
    awaited = {*_PASSED_ON, signal.SIGCHLD}
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
    if not (child := os.fork()):
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        _economise(limit)
        return
    polls_at_the_limit = Counter[int]()
    while not (ended := os.waitpid(child, os.WNOHANG))[0]:
        received = signal.sigtimedwait(awaited, _POLL_SECONDS)
        if received and received.si_signo in _PASSED_ON and received.si_pid:  # a terminal signals the child itself
            os.kill(child, received.si_signo)
        polls_at_the_limit = Counter({p: polls_at_the_limit[p] + 1 for p in _family(child) if _is_reached(p, limit)})
        for stuck in (pid for pid, polls in polls_at_the_limit.items() if polls > _POLLS_AT_THE_LIMIT):
            with suppress(OSError):
                os.kill(stuck, signal.SIGKILL)
    status = os.waitstatus_to_exitcode(ended[1])
    if -status in _CRASHES or (status not in (0, *console.STATUSES) and 0 < status < 128):
        limit.refuse()
    sys.exit(status if status >= 0 else 128 - status)


def keep_freed_memory() -> None:
    """glibc would give each piece of a large log back to the system, and fault the next one in page by page."""
    with suppress(AttributeError):  # other C libraries lack the call
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_ARENA_MAX, 1)  # so that one thread can use what another has freed
        mallopt(_M_TRIM_THRESHOLD, 256 * _MIB)
        mallopt(_M_TOP_PAD, 64 * _MIB)
        mallopt(_M_MMAP_THRESHOLD, 32 * _MIB)


def _economise(limit: Limit) -> None:
    """Each thread reserves a stack, and an arena of 64 MiB in glibc: on a login node, gigabytes that are never used."""
    libc, arenas = ctypes.CDLL(None), 1 + limit.size // _BYTES_FOR_AN_ARENA
    libc.prctl(_PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)
    with suppress(AttributeError):  # musl has no arenas
        libc.mallopt(_M_ARENA_MAX, arenas)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    threads = min(len(os.sched_getaffinity(0)), max(1, limit.size // _BYTES_FOR_A_THREAD))
    os.environ.setdefault("POLARS_MAX_THREADS", str(threads))
    os.environ["MALLOC_ARENA_MAX"] = str(arenas)  # for the processes that it starts
    sparing = f"narenas:{arenas},retain:false,background_thread:false"  # for the allocator of polars
    os.environ["_RJEM_MALLOC_CONF"] = ",".join(filter(None, [os.environ.get("_RJEM_MALLOC_CONF"), sparing]))


def _family(pid: int) -> list[int]:
    found = [pid]
    for parent in found:
        with suppress(OSError):
            lists = Path(f"/proc/{parent}/task").glob("*/children")
            found += [int(child) for each in lists for child in each.read_text().split()]
    return found


def _is_reached(pid: int, limit: Limit) -> bool:
    with suppress(OSError):
        if used := re.search(rf"{limit.field}:\s*([0-9]+) kB", Path(f"/proc/{pid}/status").read_text()):
            return int(used[1]) << 10 > limit.size - _MARGIN_BYTES
    return False
