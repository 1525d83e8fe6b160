"""Find runs by what people type. reports/runs.js splits and matches a query in the same way."""

import re
from collections.abc import Callable, Iterable
from functools import cache, partial

from stallscope.analyzer.fleet.kept import Kept
from stallscope.analyzer.fleet.records import Record, State

_TERM = re.compile(r"(?:ranks? ?(?P<rank>[0-9]{1,9})|(?P<numbered>(?:gpu|xid) [0-9]+))\b|\S+(?: of \S+)?")
_PUNCTUATION = ".,:;\"'"
CAUSE_WORDS = {
    "healthy": "success, succeeded, no fault",
    "inconclusive": "unknown cause, unexplained",
    "straggler": "late, missing",
    "collective-mismatch": "deadlock, desync, different collectives",
    "name-mismatch": "deadlock, tensor names",
    "shape-mismatch": "tensor shapes, sizes",
    "elastic-desync": "resize",
    "early-exit": "exited early",
    "reinit-hang": "second init",
    "rank-crash": "crashed, died, error",
    "gpu-oom": "out of memory, out of gpu memory, cuda, vram",
    "host-oom": "out of memory, out of host memory, out of cpu memory, out of ram",
    "gpu-binding": "wrong gpu, device",
    "gpu-fault": "hardware, broken gpu, bad gpu",
    "topology": "pcie, nvlink",
    "network-config": "cannot connect, connection",
    "network-fault": "connection lost, link",
    "shared-memory": "/dev/shm",
    "storage": "disk, file system, filesystem",
    "version-mismatch": "installation, dependency",
    "launch-config": "launcher, arguments",
    "numerical": "nan, diverged, loss",
    "killed": "terminated, stopped",
}
_STATE_WORDS = {"failed": "failed, failure", "troubled": "", "finished": "finished", "unknown": "outcome unknown"}


def keywords(record: Record) -> str:
    """The plain words for a run's cause and outcome, and its culprit's GPUs."""
    gpus = "".join(f", gpu {gpu.index}" for gpu in record.culprit_gpus if gpu.index is not None)
    return _keywords(record.cause, record.kind, record.outcome, record.state) + gpus


@cache
def _keywords(cause: str, kind: str, outcome: str, state: State) -> str:
    words = [cause, kind, CAUSE_WORDS.get(cause), _STATE_WORDS[state]]
    if outcome == "hung":
        words.append("hung, hangs, hanging, stuck, stalled, frozen")
    elif outcome == "completed":
        words.append("completed")
    if state == "troubled" and cause in ("straggler", "topology"):
        words.append("slow")
    return ", ".join(filter(None, words))


def matching(runs: Iterable[Kept], query: str) -> list[Kept]:
    """The runs that have every term. `rank 2` is the culprit's rank, and `out of memory` is one term."""
    found = list(runs)
    for term in _TERM.finditer(" ".join(query.casefold().split())):
        found = list(filter(_test_for(term), found))
    return found


def _test_for(term: re.Match[str]) -> Callable[[Kept], object]:
    text = term[0].strip(_PUNCTUATION)
    is_a_number = term["rank"] or term["numbered"]
    pattern = re.compile(re.escape(text) + ("(?![0-9])" if is_a_number else ""))
    if term["rank"]:
        return partial(_has_rank, int(term["rank"]), pattern)
    return lambda run: pattern.search(run.words) or (run.record and pattern.search(keywords(run.record)))


def _has_rank(rank: int, in_name: re.Pattern[str], run: Kept) -> bool:
    return bool(run.record and rank in run.record.culprit_ranks) or bool(in_name.search(run.name.casefold()))
