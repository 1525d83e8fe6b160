"""What was injected, how much of it the kept sources can show, and how a verdict compares."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal

Grade = Literal["right", "abstained", "wrong"]


@dataclass(frozen=True)
class Truth:
    fault: str
    cause: str
    ranks: Collection[int] = ()
    shows_cause: bool = True  # if not, `inconclusive` is right too
    shows_ranks: bool = True  # if not, naming no rank is right too
    weaker: Collection[str] = ()  # causes that say less, and as much as the sources show
    waiting: Collection[int] = ()  # ranks that only suffered from the fault
    lookalikes: Collection[int] = ()  # those of them that the sources cannot tell from a culprit

    def grade(self, cause: str, ranks: Collection[int]) -> Grade:
        """The injected cause and ranks are always right, whatever the sources show."""
        if ranks and set(ranks) not in ({*self.ranks}, {*self.ranks, *self.lookalikes}):
            return "wrong"
        if cause not in (self.cause, *self.weaker, "inconclusive"):
            return "wrong"
        lacks_cause = cause == "inconclusive" and self.shows_cause
        lacks_ranks = self.ranks and not ranks and self.shows_ranks
        return "abstained" if lacks_cause or lacks_ranks else "right"

    def accuses_a_waiting_rank(self, ranks: Collection[int], confidence: str) -> bool:
        """High confidence means "act on it", so it is no excuse that the rank looks like a culprit."""
        return confidence == "high" and not set(ranks).isdisjoint(self.waiting)
