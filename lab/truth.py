"""What was injected, what the kept sources can show of it, and how a verdict compares."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal

Grade = Literal["right", "abstained", "wrong"]


@dataclass(frozen=True)
class Truth:
    fault: str
    cause: str
    ranks: Collection[int] = ()
    shows_cause: bool = True
    shows_ranks: bool = True
    otherwise: str = "inconclusive"  # the right answer where the sources do not show the cause

    def grade(self, cause: str, ranks: Collection[int]) -> Grade:
        """A lucky guess at a cause that the sources do not show is wrong."""
        if not self.shows_cause:
            if cause == self.otherwise and not ranks:
                return "right"
            return "abstained" if cause == "inconclusive" else "wrong"
        if cause == "inconclusive":
            return "abstained"
        if cause != self.cause or (ranks and set(ranks) != set(self.ranks)):
            return "wrong"
        return "right" if ranks or not self.ranks or not self.shows_ranks else "abstained"
