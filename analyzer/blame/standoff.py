"""Who waits on whom at one moment, whether a stall warning or a timeline says so."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

from stallscope.analyzer.printed.places import Place


@dataclass(frozen=True)
class Call:
    """PyTorch matches collectives by their position in a process group, where Horovod goes by name."""

    group: str  # it starts with `?` if the name may mean another group on another rank
    sequence: int | None
    op: str
    sizes: str
    peer: int | None = None  # within the group


@dataclass(frozen=True)
class Wait:
    """`ready` have submitted the tensor, and wait for the other ranks."""

    tensor: str
    ready: frozenset[int]
    place: Place
    members: frozenset[int] | None = None  # where it does not take all ranks
    call: Call | None = None


@dataclass(frozen=True)
class Side:
    ranks: frozenset[int]
    waits: tuple[Wait, ...]

    @property
    def tensors(self) -> list[str]:
        return [wait.tensor for wait in self.waits]


@dataclass(frozen=True)
class Standoff:
    ranks: frozenset[int]  # all that are known to take part
    waits: tuple[Wait, ...]
    is_whole: bool  # the job's size is known, and no list was cut
    doubtful: frozenset[int] = frozenset()  # they look absent, but the record of one of them may be lost
    lagging: frozenset[int] = frozenset()  # absent because their GPU never finished what they had submitted
    is_stated: bool = False  # Horovod's warning lists it, and no list was cut

    @property
    def tensors(self) -> list[str]:
        return [wait.tensor for wait in self.waits]

    def missing_from(self, wait: Wait) -> frozenset[int]:
        return (self.ranks if wait.members is None else self.ranks & wait.members) - wait.ready

    @cached_property
    def waiting(self) -> frozenset[int]:
        return frozenset().union(*{wait.ready for wait in self.waits})

    @cached_property
    def absent(self) -> frozenset[int]:
        """Ranks that wait on no one: they have submitted nothing that is overdue."""
        if any(wait.members is None for wait in self.waits):
            return self.ranks - self.waiting
        return self.lagging.union(*map(self.missing_from, self.waits)) - self.waiting

    @cached_property
    def sides(self) -> list[Side]:
        """Groups that wait in different tensors, smallest first. Empty unless they block each other."""
        if self.absent:
            return []
        groups = _merge_overlapping({wait.ready for wait in self._blocking})
        if len(groups) == 1 and self._blocking[0].members is None:
            groups = self._by_identical_state()
        sides = [Side(group, tuple(wait for wait in self._blocking if wait.ready & group)) for group in groups]
        return sorted(sides, key=lambda side: (len(side.ranks), min(side.ranks))) if len(sides) > 1 else []

    @cached_property
    def _blocking(self) -> list[Wait]:
        """In process groups, only waits that are part of a cycle set ranks against each other."""
        waits = list(self.waits)
        while any(wait.members is not None for wait in waits):
            stuck = frozenset().union(*(wait.ready for wait in waits))
            awaited = frozenset().union(*map(self.missing_from, waits))
            # A send and its receive each look like a wait for the other.
            between_two = [wait for wait in waits if wait.call and wait.call.peer is not None]
            rest = [w for w in waits if self.missing_from(w) & stuck and w.ready & awaited and w not in between_two]
            if len(rest) == len(waits):
                break
            waits = rest
        return waits

    @property
    def odd_ones_out(self) -> frozenset[int]:
        """Everyone outside a side that holds the majority."""
        taking_sides = frozenset().union(*(side.ranks for side in self.sides))
        has_majority = bool(self.sides) and 2 * len(self.sides[-1].ranks) > len(taking_sides)
        return taking_sides - self.sides[-1].ranks if has_majority else frozenset()

    def _by_identical_state(self) -> list[frozenset[int]]:
        ready_sets = list({wait.ready for wait in self.waits})
        by_state: dict[tuple[bool, ...], set[int]] = defaultdict(set)
        for rank in self.ranks:
            by_state[tuple(rank in ready for ready in ready_sets)].add(rank)
        return [frozenset(group) for state, group in by_state.items() if not all(state)]


def _merge_overlapping(sets: Collection[frozenset[int]]) -> list[frozenset[int]]:
    merged: list[frozenset[int]] = []
    for ranks in filter(None, sets):
        touching = [group for group in merged if group & ranks]
        merged = [group for group in merged if not group & ranks] + [ranks.union(*touching)]
    return merged
