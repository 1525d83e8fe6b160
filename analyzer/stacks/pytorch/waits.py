"""What dumps and watchdog lines have in common: a rank's call, and whether the calls of several ranks conflict."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from stallscope.analyzer.blame.standoff import Call, Standoff, Wait
from stallscope.analyzer.printed.places import Place

WORLD = "0"
# No rank can finish one of these before all have begun it. A broadcast's root can run ahead.
_SYMMETRIC = ("allreduce", "allgather", "reducescatter", "alltoall", "barrier")
_EQUAL_SIZES = ("allreduce", "broadcast", "reduce", "allgatherbase", "reducescatterbase")
_BETWEEN_TWO = ("send", "recv", "recvanysource", "coalesced")


@dataclass(frozen=True)
class Issued:
    rank: int
    call: Call
    place: Place


def call_of(row: Mapping[str, Any], group: str) -> Call:
    op = (row["op"] or "").lower().replace("_", "")
    return Call(group, row["sequence"], "barrier" if op.endswith("barrier") else op, row["sizes"] or "")


def is_symmetric(call: Call) -> bool:
    return call.op.startswith(_SYMMETRIC)


def is_collective(call: Call) -> bool:
    """Point-to-point calls have a counter of their own."""
    return call.op not in _BETWEEN_TWO


def wait_in(issued: Iterable[Issued], members: frozenset[int] | None, description: str | None = None) -> Wait:
    own = list(issued)
    call = own[0].call
    number = "" if call.sequence is None else f" {call.sequence}"
    group = "" if call.group == WORLD else " of a subgroup" if call.group.startswith("?") else f" of group {call.group}"
    label = f"{call.op.replace('base', '_base') or 'collective'}{number}{group}" + f" ({description})" * bool(
        description and group
    )
    return Wait(label, frozenset(each.rank for each in own), own[0].place, members, call)


def conflict(issued: Iterable[Issued], is_whole: bool) -> Standoff | None:
    """The first position in a group at which ranks made different calls."""
    positions: dict[tuple[int, str], dict[tuple[str, str], list[Issued]]] = defaultdict(lambda: defaultdict(list))
    for each in issued:
        call = each.call
        if call.sequence is not None and call.op and is_collective(call) and not call.group.startswith("?"):
            positions[call.sequence, call.group][call.op, call.sizes if call.op in _EQUAL_SIZES else ""].append(each)
    for _, variants in sorted(positions.items(), key=lambda item: item[0]):
        # A line that was cut has lost its sizes.
        known = [
            own for (op, sizes), own in variants.items() if sizes or sum(op == other for other, _ in variants) == 1
        ]
        if len(known) > 1 and (standoff := opposed(known, is_whole)).sides:
            return standoff
    return None


def opposed(sides: Iterable[list[Issued]], is_whole: bool) -> Standoff:
    waits = tuple(wait_in(side, None) for side in sides)
    return Standoff(frozenset().union(*(wait.ready for wait in waits)), waits, is_whole)
