"""A look at a quiet job's processes: is anything being done?"""

import json
import re
import time
import zlib
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from stallscope.app import nccl_ras, processes
from stallscope.app.live import gpus, usage
from stallscope.app.live.gpus import Gpu
from stallscope.app.live.job import descendants
from stallscope.app.live.messages import say_once
from stallscope.parsers.lines.patterns import IN_COLLECTIVE, IN_COMPUTATION

_SAMPLES, _SECONDS_APART, _PROBE_SECONDS = 3, 1, 10
_BUSY_SHARE, _HELPERS_BUSY_SHARE, _SPINNING_SHARE = 0.05, 0.2, 0.5
BYTES_A_SECOND, _FAULTS_A_SECOND, _WAKINGS_A_SECOND = 100_000, 50, 2
_WAITING = re.compile(f"{IN_COLLECTIVE}|{IN_COMPUTATION}")
_SAVING = re.compile(r"torch/serialization\.py|distributed/checkpoint/|(?i:^_?(?:save|write|upload))")
_AWAITS_A_CHILD = re.compile(r" (?:\S*/)?(?:subprocess|popen_fork)\.py:")
_MONITOR = re.compile(r"(?:nvidia|rocm|amd)-smi|dcgmi")
_REMOTE = re.compile(r"srun|ssh|pdsh|docker|podman|kubectl|mpirun|mpiexec.*")
_NO_STACKS = (
    "cannot read the job's stacks, so the report may not show the line of code. Allow access with "
    "`sysctl kernel.yama.ptrace_scope=0`, `docker run --cap-add SYS_PTRACE`, "
    "or that capability in the pod's securityContext"
)


class Look(NamedTuple):
    works: bool = False  # a stack moves, data is read or written, or memory or a GPU is worked on
    is_unclear: bool = False  # a process computes, polls or saves, or is out of sight: a hang or work can look so
    waiting: int = 0  # ranks that stand in a collective, or spin with their GPU
    ranks: int = 0
    world_size: int = 0
    stacks: int = 0  # a checksum, also of the I/O of awaited children, to tell whether they move by the next look
    spinning: int = 0  # other ranks that spin at one line, and of whose GPU nothing is known
    idle: int = 0  # ranks that are in no collective, and do nothing
    io_bytes: int = 0  # so far, to see what is read or written between two looks
    main_threads_wrote: int = 0  # bytes so far, to tell their output from that of a logger's thread
    children_woke: int = 0  # times so far, of awaited children: what they send to a socket shows in no count of I/O
    connecting: int = 0  # processes that may be creating a communicator, and ranks whose stack cannot be read

    def with_spinning_resolved(self) -> "Look":
        """Of the whole job. Ranks that spin beside an idle one wait for it. Otherwise they may be computing."""
        if self.idle:
            return self._replace(waiting=self.waiting + self.spinning, spinning=0)
        return self._replace(is_unclear=self.is_unclear or self.spinning > 0, spinning=0)


def joined(answers: Sequence[Sequence[int]]) -> Look:
    """Of several hosts. An answer is empty if the host gave none."""
    looks = (each or Look(is_unclear=True, connecting=1) for each in answers)
    works, is_unclear, waiting, ranks, sizes, *counts = zip(*looks, strict=True)
    return Look(any(works), any(is_unclear), sum(waiting), sum(ranks), max(sizes), *map(sum, counts))


def pythons(pids: Sequence[int]) -> list[int]:
    return [pid for pid in pids if re.search(r"/(?:lib)?python[0-9.]*\b", processes.read(f"/proc/{pid}/maps"))]


def look_at(pids: Sequence[int], ranks: Sequence[processes.Process], has_other_hosts: bool = False) -> Look:
    """Where no rank is known, every process counts as one does."""
    pids = _without_monitors(pids)
    subjects = [each.pid for each in ranks] or pids

    def helpers_of(pid: int) -> list[int]:
        return _without_monitors(descendants(set(subjects), pid)) if ranks else []

    helpers = {pid: helpers_of(pid) for pid in subjects}
    began, before = time.monotonic(), {pid: usage.snapshot(pid) for pid in {*pids, *subjects}}
    stacks = _sampled_stacks(subjects)
    after = {pid: now for pid in before if (now := usage.snapshot(pid)).threads or pid in subjects}
    seconds = time.monotonic() - began
    rates = {pid: usage.rates(before[pid], now, seconds) for pid, now in after.items()}
    gpu = gpus.states(subjects, [pid for pid in subjects if rates[pid].main.seconds > _BUSY_SHARE])
    size = max((int(each.world_size) for each in ranks if each.world_size.isdigit()), default=0)
    # Some launchers give a rank no size, as Lightning does to the first on each host.
    has_peers = max(size, len(ranks)) > 1 or (has_other_hosts and bool(ranks) and not size)

    def look_at_one(pid: int) -> Look:
        frames, own = min(stacks[pid], default=()), rates[pid]
        spins = has_peers and own.main.seconds > _SPINNING_SHARE
        if any(map(_WAITING.search, frames[:3])) or (spins and gpu.get(pid) is Gpu.SPINS):
            return Look(waiting=1)
        lasting = [each for each in helpers[pid] if each in after]
        # A logger's thread starts a program now and then. A thread that works through programs always has one.
        always_has_one = len(lasting) < len(helpers[pid]) and set(helpers_of(pid)) - set(lasting)
        awaited = [each for each in _awaited(pid, frames, after) if each in after]
        found = _judged(pid, frames, lasting, awaited, rates, counts_ended=own.main.wakings > 0 and not spins)
        spins = spins and pid not in gpu and not found.is_unclear
        is_unclear = found.is_unclear or (own.main.seconds > _BUSY_SHARE and not spins)
        return Look(
            works=found.works or bool(always_has_one),
            is_unclear=is_unclear,
            stacks=sum(_io_bytes(after[each]) for each in awaited),
            spinning=spins,
            idle=bool(ranks) and not (is_unclear or spins),
            io_bytes=_io_bytes(after[pid]),
            main_threads_wrote=int(after[pid].main.written_bytes),
            children_woke=sum(int(after[each].main.wakings) for each in awaited),
        )

    others = [pid for pid in after if pid not in subjects]  # such as one that uploads a checkpoint
    rest = Look(
        works=any(len(own) > 1 for own in stacks.values())
        or Gpu.WORKS in gpu.values()
        or sum(_io_bytes(rates[pid]) for pid in others) > BYTES_A_SECOND,
        is_unclear=not ranks and any(_REMOTE.fullmatch(_name(pid)) for pid in pids),
        ranks=len(ranks),
        world_size=size,
        stacks=zlib.crc32(repr(sorted(stack for own in stacks.values() for stack in own)).encode()),
        io_bytes=sum(_io_bytes(after[pid]) for pid in others),
        connecting=sum(
            any(map(nccl_ras.may_create_a_communicator, own)) if own else bool(ranks) for own in stacks.values()
        ),
    )
    return joined([rest, *map(look_at_one, subjects)])


def _judged(
    pid: int,
    frames: Sequence[str],
    helpers: Sequence[int],
    awaited: Sequence[int],
    rates: Mapping[int, usage.Snapshot],
    counts_ended: bool,
) -> Look:
    """Whether a process and its helpers work, or may. The CPU time of its main thread is left to the caller."""
    theirs = [thread for each in helpers for thread in rates[each].threads.values()]
    ended = [rates[each].ended for each in awaited] + ([rates[pid].ended] if counts_ended else [])
    threads = [*rates[pid].threads.values(), *theirs, *ended]
    busy = usage.total(each for each in threads if each.seconds > _BUSY_SHARE)
    return Look(
        works=usage.total(threads).io_bytes > BYTES_A_SECOND or busy.faults > _FAULTS_A_SECOND,
        is_unclear=any(rates[each].main.wakings > _WAKINGS_A_SECOND for each in (pid, *awaited))
        or usage.total(theirs).seconds > _HELPERS_BUSY_SHARE
        or processes.stat_fields(pid)[:1] == ["D"]
        or any(map(_SAVING.search, frames)),
    )


def _awaited(pid: int, frames: Sequence[str], pids: Iterable[int]) -> list[int]:
    """The child that a process waits for, taken to be its youngest, and that child's descendants."""
    if not (any(map(_AWAITS_A_CHILD.search, frames[:3])) or processes.read(f"/proc/{pid}/wchan") == "do_wait"):
        return []
    starts = [(int(own[19]), each) for each in pids if (own := processes.stat_fields(each)) and int(own[1]) == pid]
    family = [child := max(starts)[1], *descendants(root=child)] if starts else []
    return family if frames or not pythons(family) else []  # a shell's Python is the job itself


def _io_bytes(snapshot: usage.Snapshot) -> int:
    return int(usage.total(snapshot.threads.values()).io_bytes)


def _without_monitors(pids: Iterable[int]) -> list[int]:
    return [pid for pid in pids if not _MONITOR.fullmatch(_name(pid))]


def _name(pid: int) -> str:
    return processes.read(f"/proc/{pid}/comm").strip()


def _sampled_stacks(pids: Sequence[int]) -> dict[int, set[tuple[str, ...]]]:
    traced = pythons(pids)
    stacks: dict[int, set[tuple[str, ...]]] = {pid: set() for pid in pids}
    with ThreadPoolExecutor(4) as pool:
        for sample in range(_SAMPLES):
            time.sleep(_SECONDS_APART * bool(sample))
            for pid, stack in zip(traced, pool.map(_stack, traced), strict=True):
                stacks[pid].update([stack] if stack else [])
    if traced and not any(stacks.values()) and processes.stat_fields(traced[0]):
        say_once(
            _NO_STACKS if processes.py_spy() else "py-spy is not installed, so the report may not show the line of code"
        )
    return stacks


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
