"""Who waits on whom at one moment, whether a stall warning or a timeline says so."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

from stallscope.analyzer.places import Place


@dataclass(frozen=True)
class Wait:
    """`ready` have submitted the tensor, and wait for the other ranks."""

    tensor: str
    ready: frozenset[int]
    place: Place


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

    @property
    def tensors(self) -> list[str]:
        return [wait.tensor for wait in self.waits]

    def missing_from(self, wait: Wait) -> frozenset[int]:
        return self.ranks - wait.ready

    @cached_property
    def waiting(self) -> frozenset[int]:
        return frozenset().union(*{wait.ready for wait in self.waits})

    @cached_property
    def absent(self) -> frozenset[int]:
        """Ranks that wait on no one: they have submitted nothing that is overdue."""
        return self.ranks - self.waiting

    @cached_property
    def sides(self) -> list[Side]:
        """Groups that wait in different tensors, smallest first. Empty unless they block each other."""
        if self.absent:
            return []
        groups = _merge_overlapping({wait.ready for wait in self.waits})
        if len(groups) == 1:
            groups = self._by_identical_state()
        sides = [Side(group, tuple(wait for wait in self.waits if wait.ready & group)) for group in groups]
        return sorted(sides, key=lambda side: (len(side.ranks), min(side.ranks))) if len(sides) > 1 else []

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
