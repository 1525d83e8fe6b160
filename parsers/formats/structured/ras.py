"""`ncclras -f json` (NCCL 2.28.7+) lists every rank, where the text report groups them and shows what differs.

The lines of one block cite one line of the file, that of its oddest rank, since they are read by their nearness.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from stallscope.parsers.formats.retelling import RetoldLine
from stallscope.parsers.formats.structured.documents import Node


def retell(objects: list[Node]) -> Iterator[RetoldLine]:
    for report in (each for each in objects if "nccl_version" in each.fields):
        yield report.told("nccl_version", f"NCCL version {report.text('nccl_version')}")
        communicators = report.children("communicators")
        yield from _silent(rank for each in communicators for rank in each.children("missing_ranks"))
        for communicator in communicators:
            yield from _statuses(communicator)
            yield from _counts(communicator.children("ranks"))


def _process(rank: Node) -> str:
    return f"{rank.number('pid')} on node {rank.text('host')}"


def _is_silent(rank: Node) -> bool:
    return any(map(rank.child("status").is_set, ("unresponsive", "considered_dead")))


def _silent(missing: Iterable[Node]) -> Iterator[RetoldLine]:
    """A process is missing from each of its communicators. One that RAS cannot place has pid -1."""
    silent = {_process(rank): rank for rank in missing if _is_silent(rank) and rank.number("pid")}
    if silent:
        status = next(iter(silent.values())).child("status")
        key = "considered_dead" if status.is_set("considered_dead") else "unresponsive"
        yield status.told(key, f"  Missing communicator data from {len(silent)} job processes")
        for process, rank in silent.items():
            yield status.told(key, f"  Process {process} managing GPU {rank.number('nvml_dev')}")


def _status(rank: Node) -> str:
    status = rank.child("status")
    if status.is_set("abort_flag"):
        return "ABORT"
    if status.is_set("finalize_called") or status.is_set("destroy_flag"):
        return "FINALIZE"
    return "INIT" if status.number("init_state") else "RUNNING"


def _statuses(communicator: Node) -> Iterator[RetoldLine]:
    groups: dict[str, list[Node]] = defaultdict(list)
    for rank in communicator.children("ranks"):
        groups[f"status {_status(rank)}"].append(rank)
    for rank in communicator.children("missing_ranks"):
        if not _is_silent(rank):  # its process answered, and knows no such communicator
            groups["status NOCOMM"].append(rank)
    if len(groups) > 1:
        oddest = min(groups.values(), key=len)[0]
        yield from (oddest.told("rank", line) for line in _block("status", groups))


def _counts(ranks: list[Node]) -> Iterator[RetoldLine]:
    counts = [rank.child("collective_counts") for rank in ranks]
    for operation in counts[0].fields if counts else ():
        groups: dict[int, list[Node]] = defaultdict(list)
        for rank, own in zip(ranks, counts, strict=True):
            groups[own.number(operation)].append(rank)
        if len(groups) > 1:
            said = {
                f"launched up to operation {count}" if count else "not launched any operations": groups[count]
                for count in sorted(groups)
            }
            last = groups[min(groups)][0].child("collective_counts")
            yield from (last.told(operation, line) for line in _block(f"{operation} operation counts", said))


def _block(subject: str, groups: dict[str, list[Node]]) -> Iterator[str]:
    """The largest group comes first, and its ranks are not listed."""
    yield f"  Communicator ranks have different {subject}"
    for place, (what, ranks) in enumerate(sorted(groups.items(), key=lambda group: -len(group[1]))):
        if len(ranks) > 1:
            yield f"  {len(ranks)} ranks have {what}"
        for rank in ranks if place or len(ranks) == 1 else ():
            own = f" has {what}" if len(ranks) == 1 else ""
            gpu = f"GPU {rank.number('nvml_dev')} managed by process {_process(rank)}"
            yield f"  Rank {rank.number('rank')}{own} -- {gpu}"
