"""A look at a quiet job's processes: is anything being done?"""

import json
import re
import time
import zlib
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from stallscope.app import processes
from stallscope.app.live.job import descendants
from stallscope.app.live.messages import say_once
from stallscope.parsers.lines.patterns import IN_COLLECTIVE, IN_COMPUTATION

_SAMPLES, _SECONDS_APART, _PROBE_SECONDS = 3, 1, 10
_BUSY_SHARE, _HELPERS_BUSY_SHARE = 0.05, 0.2
_BYTES_A_SECOND, _FAULTS_A_SECOND, _WAKINGS_A_SECOND = 100_000, 50, 2
_WAITING = re.compile(f"{IN_COLLECTIVE}|{IN_COMPUTATION}")
_SAVING = re.compile(r"torch/serialization\.py|distributed/checkpoint/|(?i:^_?(?:save|write|upload))")
_REMOTE = re.compile(r"srun|ssh|pdsh|docker|podman|kubectl|mpirun|mpiexec.*")
_NO_STACKS = (
    "cannot read the job's stacks, so it may not name a line. Allow it with `sysctl kernel.yama.ptrace_scope=0`, "
    "`docker run --cap-add SYS_PTRACE`, or that capability in the pod's securityContext"
)


class Look(NamedTuple):
    works: bool = False  # a stack moves, data is read or written, or memory or a GPU is worked on
    is_unclear: bool = False  # a process spins, polls or saves, or is out of sight: a hang looks so, and so can work
    waiting: int = 0  # ranks that stand in a collective
    ranks: int = 0
    world_size: int = 0
    stacks: int = 0  # a checksum, to tell whether they have moved by the next look


class _Usage(NamedTuple):
    main_thread_seconds: float
    wakings: float
    helpers_seconds: float
    seconds: float
    io_bytes: float
    faults: float


def joined(answers: Sequence[Sequence[int]]) -> Look:
    """Of several hosts. An answer is empty if the host gave none."""
    looks = (each or Look(is_unclear=True) for each in answers)
    works, is_unclear, waiting, ranks, sizes, stacks = zip(*looks, strict=True)
    return Look(any(works), any(is_unclear), sum(waiting), sum(ranks), max(sizes), sum(stacks))


def pythons(pids: Sequence[int]) -> list[int]:
    return [pid for pid in pids if re.search(r"/(?:lib)?python[0-9.]*\b", processes.read(f"/proc/{pid}/maps"))]


def look_at(pids: Sequence[int], ranks: Sequence[processes.Process]) -> Look:
    """Where no rank is known, every process counts."""
    subjects = [each.pid for each in ranks] or list(pids)
    helpers = {pid: descendants(set(subjects), pid) if ranks else [] for pid in subjects}
    traced = pythons(subjects)
    began, before = time.monotonic(), {pid: _usage(pid, helpers[pid]) for pid in subjects}
    stacks: dict[int, set[tuple[str, ...]]] = {pid: set() for pid in subjects}
    with ThreadPoolExecutor(4) as pool:
        for sample in range(_SAMPLES):
            time.sleep(_SECONDS_APART * bool(sample))
            for pid, stack in zip(traced, pool.map(_stack, traced), strict=True):
                stacks[pid].update([stack] if stack else [])
    if traced and not any(stacks.values()) and processes.stat_fields(traced[0]):
        say_once(_NO_STACKS if processes.py_spy() else "py-spy is not installed, so it may not name a line")
    seconds, waiting = time.monotonic() - began, 0
    works = any(len(own) > 1 for own in stacks.values()) or _gpus_work(subjects)
    is_unclear = not ranks and any(_REMOTE.fullmatch(processes.read(f"/proc/{pid}/comm").strip()) for pid in pids)
    for pid in subjects:
        frames = min(stacks[pid], default=())
        if any(map(_WAITING.search, frames[:3])):  # NCCL and MPI spin while they wait
            waiting += 1
            continue
        rate = _Usage(*((new - old) / seconds for old, new in zip(before[pid], _usage(pid, helpers[pid]), strict=True)))
        works |= rate.io_bytes > _BYTES_A_SECOND or (rate.seconds > _BUSY_SHARE and rate.faults > _FAULTS_A_SECOND)
        is_unclear |= (
            rate.main_thread_seconds > _BUSY_SHARE
            or rate.wakings > _WAKINGS_A_SECOND
            or rate.helpers_seconds > _HELPERS_BUSY_SHARE
            or processes.stat_fields(pid)[:1] == ["D"]
            or any(map(_SAVING.search, frames))
        )
    size = max((int(each.world_size) for each in ranks if each.world_size.isdigit()), default=0)
    checksum = zlib.crc32(repr(sorted(stack for own in stacks.values() for stack in own)).encode())
    return Look(works, is_unclear, waiting, len(ranks), size, checksum)


def _stack(pid: int) -> tuple[str, ...]:
    """The main thread's frames, the innermost first. A whole path could hold a library's name by chance."""
    command = [processes.py_spy() or "py-spy", "dump", "--nonblocking", "--json", "--pid", str(pid)]
    for _ in range(2):  # it reads without stopping the process, which now and then fails
        if threads := json.loads(processes.output_of(command, _PROBE_SECONDS) or "[]"):
            own = (each for each in threads if each["frames"] and "threading.py" not in each["frames"][-1]["filename"])
            main = max(own, key=lambda each: (each["thread_name"] == "MainThread", len(each["frames"])), default=None)
            frames = main["frames"] if main else ()
            return tuple(f"{each['name']} {each['short_filename']}:{each['line']}" for each in frames)
    return ()


def _usage(pid: int, helpers: Sequence[int]) -> _Usage:
    own, theirs = processes.sample(pid), [processes.sample(each) for each in helpers]
    main = processes.read(f"/proc/{pid}/task/{pid}/stat").rpartition(")")[2].split()
    wakings = re.search(r"\nvoluntary_ctxt_switches:\s*([0-9]+)", processes.read(f"/proc/{pid}/status"))
    helpers_seconds = sum(each.cpu_seconds for each in theirs) + sum(map(_seconds_in_line, helpers))
    return _Usage(
        sum(map(int, main[11:13])) / 100 + _seconds_in_line(pid),
        int(wakings[1]) if wakings else 0,
        helpers_seconds,
        own.cpu_seconds + helpers_seconds,
        sum(each.io_bytes or 0 for each in (own, *theirs)),
        sum(int(count) for each in (pid, *helpers) for count in processes.stat_fields(each)[7:11]),
    )


def _seconds_in_line(pid: int) -> float:
    """On a crowded host, a process that works gets little of a core, and waits for one."""
    return sum(map(int, processes.read(f"/proc/{pid}/schedstat").split()[1:2])) / 1e9


def _gpus_work(pids: Sequence[int]) -> bool:
    """A kernel that waits for a peer keeps its GPU at 100%, and leaves the GPU's memory alone."""

    def rows(query: str) -> list[list[str]]:
        table = processes.output_of(["nvidia-smi", query, "--format=csv,noheader,nounits"], _PROBE_SECONDS)
        return [row for line in table.splitlines() if len(row := line.split(", ")) == 2]

    active = {gpu for gpu, percent in rows("--query-gpu=uuid,utilization.memory") if percent.isdigit() and int(percent)}
    if not active:
        return False
    ours = {gpu for gpu, pid in rows("--query-compute-apps=gpu_uuid,pid") if pid.isdigit() and int(pid) in pids}
    return bool(active & ours) if ours else any(map(_has_a_gpu_open, pids))  # in a container, pids differ


def _has_a_gpu_open(pid: int) -> bool:
    with suppress(OSError):
        return any(str(each.readlink()).startswith("/dev/nvidia") for each in Path(f"/proc/{pid}/fd").iterdir())
    return False
