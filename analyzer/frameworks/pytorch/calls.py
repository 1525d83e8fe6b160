"""A call as the watchdog or the Flight Recorder shows it. PyTorch matches calls by their position in a group."""

from collections.abc import Mapping, Sequence
from typing import Any

from stallscope.analyzer.evidence.model import Call, Issued, Strength, Wait
from stallscope.analyzer.evidence.wait_graph import union
from stallscope.analyzer.identity.torchrun import WORLD

# No rank can finish one of these before all have begun it. A broadcast's root can run ahead.
_SYMMETRIC = ("allreduce", "allgather", "reducescatter", "alltoall", "barrier")
_EQUAL_SIZES = ("allreduce", "broadcast", "reduce", "allgatherbase", "allgathercoalesced", "reducescatterbase")
_BETWEEN_TWO = ("send", "recv", "recvanysource", "coalesced")  # they have a counter of their own
_FUNCTIONS = {
    "allreduce": "all_reduce",
    "allreducecoalesced": "all_reduce_coalesced",
    "allgather": "all_gather",
    "allgatherbase": "all_gather_into_tensor",
    "allgathercoalesced": "all_gather_coalesced",
    "reducescatter": "reduce_scatter",
    "reducescatterbase": "reduce_scatter_tensor",
    "alltoall": "all_to_all",
    "alltoallbase": "all_to_all_single",
}


def call_of(row: Mapping[str, Any], description: str | None) -> Call:
    op, group, sequence = (row["op"] or "").lower().replace("_", ""), row["group"], row["sequence"]
    op, is_unnamed = "barrier" if op.endswith("barrier") else op, group.startswith("?")
    return Call(
        name=_name(op, sequence),
        op=op,
        group=None if group == WORLD else "a subgroup" if is_unnamed else description or f"group {group}",
        position=None if sequence is None or is_unnamed or op in _BETWEEN_TWO else (group, sequence),
        sizes=(row["sizes"] or "") if op in _EQUAL_SIZES else "",
        purpose="between-two" if op in _BETWEEN_TWO else None,
    )


def _name(op: str, sequence: int | None) -> str:
    """`collective #901 (all_reduce)`, by the function of `torch.distributed`."""
    function = _FUNCTIONS.get(op, op)
    if sequence is None:
        return function or "a collective"
    if op in ("send", "recv"):
        return f"{op} #{sequence}"
    return f"collective #{sequence}" + (f" ({function})" if function else "")


def number_of(call: Call) -> int:
    return call.position[1] if call.position else 0


def is_symmetric(call: Call) -> bool:
    return call.op.startswith(_SYMMETRIC)


def wait_in(issued: Sequence[Issued], missing: frozenset[int], strength: Strength, is_whole: bool = False) -> Wait:
    first = issued[0]
    return Wait(
        first.call, union(each.ranks for each in issued), missing, first.location, first.source, strength, is_whole
    )
