"""From the root to the last rank that suffered from it, as links and in words."""

from collections import defaultdict
from collections.abc import Iterator

from msgspec import Struct

from stallscope.analyzer import wording
from stallscope.analyzer.blame.graph import Blame
from stallscope.analyzer.blame.nodes import Absence, Death, Divergence, Error, Hang, Interruption, Leaving, Node
from stallscope.analyzer.evidence import wait_graph
from stallscope.analyzer.evidence.model import Call, Wait
from stallscope.analyzer.evidence.order import Order
from stallscope.analyzer.records.events import printers
from stallscope.analyzer.records.locations import Location
from stallscope.analyzer.rules.absent_rank import nearest_waits
from stallscope.analyzer.rules.claims import name_calls

_MOST_LINKS = 8


class Step(Struct, frozen=True):
    ranks: frozenset[int]
    state: str
    location: Location | None
    call: Call | None = None
    is_told: bool = False  # by the root's own sentence


def follow(blame: Blame) -> list[Step]:
    root, hang = blame.root, blame.hang
    if root is None or isinstance(root, Interruption):
        return []
    if isinstance(root, Divergence):
        steps = [
            Step(
                side.ranks,
                "skipped" if not side.calls else "diverged" if side.ranks <= root.ranks and root.ranks else "waited",
                side.location,
                next(iter(side.calls), None),
                True,
            )
            for side in root.sides
        ]
    else:
        steps = (
            []
            if type(root) is Hang
            else [Step(root.ranks, _state(root), None if root is hang else root.location, is_told=True)]
        )
    reached = wait_graph.union(step.ranks for step in steps)
    for step in (*(_waiters(hang, hang is root) if hang else ()), *_later_failures(blame)):
        if step.ranks - reached or (not step.ranks and not any(each.state == step.state for each in steps)):
            steps.append(Step(step.ranks - reached, step.state, step.location, step.call, step.is_told))
            reached |= step.ranks
    return steps[:_MOST_LINKS]


def in_words(steps: list[Step], blame: Blame, order: Order) -> str:
    """What the root's own sentence leaves out."""
    root, seconds = blame.root, blame.hang.waiting.seconds if blame.hang else None
    parts: list[str] = []
    for step in (step for step in steps if not step.is_told and type(root) is not Hang):
        who = _who(step.ranks, is_first=not parts)
        if step.state == "waited" and not (
            step.ranks or (blame.hang and blame.hang.waiting.waits)
        ):  # a launcher may be the one
            continue
        if step.state == "waited":
            how_long = (
                f" at least {wording.duration(seconds)}" if seconds and not parts and root is not blame.hang else ""
            )
            where = f" in {step.call.group or name_calls((step.call,))}" if step.call and step.call.name else ""
            has_stalled = blame.hang is not None and blame.hang.waiting.stood_still
            parts.append(f"{who} waited{how_long}{where}" if has_stalled else f"{who} lost a connection and failed")
        else:
            gap = order.seconds(root.location, step.location) if root and root.location and step.location else None
            parts.append(f"{who} failed too" + (f", {wording.duration(gap)} later" if gap and gap >= 1 else ""))
    return f" Then {'; then '.join(parts)}." if parts else ""


def _who(ranks: frozenset[int], is_first: bool) -> str:
    if not ranks:
        return "other ranks"
    return wording.name_or_count_ranks(ranks, "rank" if is_first else "more rank")


def _state(root: Node) -> str:
    if isinstance(root, Death) and root.how == "kill":
        return "killed"
    return "absent" if isinstance(root, Absence) else "left" if isinstance(root, Leaving) else "failed"


def _waiters(hang: Hang, is_root: bool) -> Iterator[Step]:
    """The nearest first, and then one step for each kind of group, in the order in which they blocked."""
    nearest = nearest_waits(hang) if isinstance(hang, Absence) else []
    if nearest:
        yield Step(wait_graph.waiting(nearest), "waited", nearest[0].location, nearest[0].call, is_root)
    by_group: dict[str | None, list[Wait]] = defaultdict(list)
    for wait in hang.waiting.waits:
        if not wait.is_assumed:
            by_group[wait.call.group].append(wait)
    reached = hang.ranks | wait_graph.waiting(nearest)
    for own in sorted(by_group.values(), key=lambda own: not any(wait.missing & reached for wait in own)):
        first = next((wait for wait in own if wait.ready - reached), own[0])
        yield Step(wait_graph.waiting(own), "waited", first.location, first.call)
    if peer_errors := hang.waiting.peer_errors:
        ranks = printers(each.event for each in peer_errors)
        yield Step(ranks, "waited", peer_errors[0].location, is_told=is_root and not hang.waiting.waits)


def _later_failures(blame: Blame) -> Iterator[Step]:
    errors = (node for node in blame.consequences if isinstance(node, Error) and node.printers)
    return (Step(error.printers, "failed", error.location) for error in errors)
