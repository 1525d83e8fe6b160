"""What known messages hold beyond the fields that the catalogue captures."""

import re
from collections.abc import Iterable

import polars as pl

from stallscope.analyzer.records.events import Event

COMMUNICATOR_ID = pl.col("quote").str.extract(r" commId (0x[0-9a-f]*[1-9a-f][0-9a-f]*)")
_SIGNALS = {"hup": 1, "hangup": 1, "int": 2, "ill": 4, "abort": 6, "abrt": 6, "bus": 7, "floating": 8, "fpe": 8}
_SIGNALS |= {"kill": 9, "seg": 11, "term": 15}  # Linux's numbers, whatever system reads the log
_FILE_SYSTEM = re.compile(r"wchan=\S*(?:nfs|rpc_|lustre|ll_|osc_|ptlrpc|cl_sync|ceph|fuse|request_wait_answer|cxiWait)")
_NAMED_GROUP = re.compile(r"PG GUID ([^( ]+)\((?!undefined)([^)]+)\)")
_FINGERPRINT = re.compile(
    r"Rank ([0-9]{1,7}) is running (?:inconsistent )?collective: CollectiveFingerPrint\((?:SequenceNumber=[0-9]+, ?)?"
    r"OpType=(\w+)(?:, TensorShape=(\[[^\]]*\])(?:, TensorDtypes=(\w+))?)?"
)


def signal_or_status(code: str | None) -> tuple[int | None, int | None]:
    """Of `-9`, `137`, `signal 9`, `SIGKILL` or `Killed`."""
    text = (code or "").lower()
    if not (digits := re.search(r"-?[0-9]{1,9}", text)):
        return next(
            (number for name, number in _SIGNALS.items() if text.removeprefix("sig").startswith(name)), None
        ), None
    number = int(digits[0])
    if text.startswith("signal") or number < 0:
        return abs(number), None
    return (number - 128, None) if 128 < number < 160 else (None, number)


def gpu_index(event: Event) -> str | None:
    return _first(r"\bGPU ([0-9]+)", event)


def adapter(event: Event) -> str | None:
    return _first(r" hca (\S+)", event)


def cpu_percent(event: Event) -> str | None:
    return _first(r"cpu_percent=([0-9]{1,6}) ", event)


def cancelled(event: Event) -> tuple[str, str] | None:
    """Whether Slurm cancelled a `JOB` or a `STEP`, and the job's id."""
    return (found[1], found[2]) if (found := re.search(r"\*\*\* (JOB|STEP) ([0-9]{1,12})\b", event.text)) else None


def job_numbers(events: Iterable[Event], names: Iterable[str]) -> set[int]:
    """The numbers in Slurm's lines and in the names of files, one of which may be the job's id."""
    said = (event.text for event in events if re.search("slurm|srun|JOB|STEP", event.text))
    return set(map(int, re.findall("[0-9]{1,12}", " ".join([*names, *said]))))


def moved_no_data(event: Event) -> bool:
    return "io_bytes=0 " in event.text


def waits_on_a_mount(event: Event) -> bool:
    return bool(_FILE_SYSTEM.search(event.text))


def other_processes(event: Event) -> int:
    """How many others an out-of-memory error lists on its GPU."""
    return len(re.findall(r"Process [0-9]+ has", event.text))


def fingerprints(event: Event) -> list[tuple[str, str, str, str]]:
    """Each rank, operation, shape and type that PyTorch's check of a collective compares."""
    return _FINGERPRINT.findall(event.text)


def parameter_counts(event: Event) -> list[tuple[str, str]]:
    return re.findall(r"[Rr]ank ([0-9]{1,7}) has (?:inconsistent )?([0-9]+) params", event.text)


def group_names(texts: Iterable[str]) -> dict[str, str]:
    """The descriptions of PyTorch's process groups, by their ids."""
    return {found[1]: found[2] for found in map(_NAMED_GROUP.search, texts) if found}


def launch_shape(event: Event) -> tuple[int | None, int | None]:
    """The nodes of a torchrun command, and its workers on each. A whole command that names no nodes has one."""
    nodes = re.search(
        r"--nnodes[ =]+([0-9]{1,6})(?![0-9:])|--standalone|^(?!.*(?:--nnodes|\$)).*(?:\.py\b| -m )", event.text
    )
    workers = _first(r"--nproc.per.node[ =]+([0-9]{1,4})\b", event)
    return int(nodes[1] or 1) if nodes else None, int(workers) if workers else None


def _first(pattern: str, event: Event) -> str | None:
    return found[1] if (found := re.search(pattern, event.text)) else None
