"""What a page is drawn from. The dashboard and the HTML report differ only in where their links lead."""

from dataclasses import dataclass
from typing import Protocol

from stallscope.analyzer import Diagnosis
from stallscope.analyzer.explore.model import Details
from stallscope.analyzer.result import Evidence


class Links(Protocol):
    """Each gives None where there is nowhere to go."""

    def to_evidence(self, evidence: Evidence) -> str | None: ...

    def here(self, **changes: str | int | None) -> str | None:
        """This page, with other parameters."""


@dataclass(frozen=True)
class Scene:
    diagnosis: Diagnosis
    details: Details
    links: Links
    rank: int | None = None  # the one that the reader chose

    @property
    def culprits(self) -> frozenset[int]:
        return frozenset(self.diagnosis.verdict.culprit_ranks)

    def flags(self, ranks: tuple[int, ...]) -> str:
        """Marks that do not depend on colour."""
        return "▶ " * (self.rank in ranks) + "⚠ " * (not self.culprits.isdisjoint(ranks))
