"""What a page is drawn from. The dashboard and the HTML report differ only in where their links lead."""

from collections.abc import Mapping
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


def flags(ranks: tuple[int, ...], chosen: int | None, culprits: tuple[int, ...]) -> str:
    """Marks of the chosen rank and of a culprit that do not depend on colour."""
    return ("▶ " if chosen in ranks else "") + ("" if set(ranks).isdisjoint(culprits) else "⚠ ")


@dataclass(frozen=True)
class Anchors:
    """The links of a page that stands alone: to the cited lines that it shows, by file and line."""

    by_place: Mapping[tuple[str, int | None], str]

    def to_evidence(self, evidence: Evidence) -> str | None:
        anchor = self.by_place.get((evidence.file, evidence.line))
        return f"#{anchor}" if anchor else None

    def here(self, **changes: str | int | None) -> None:
        return None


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
        return flags(ranks, self.rank, self.diagnosis.verdict.culprit_ranks)

    def row_look(self, ranks: tuple[int, ...]) -> str:
        """The classes of a table's row about these ranks."""
        return ("" if self.culprits.isdisjoint(ranks) else ".culprit") + (".chosen" if self.rank in ranks else "")
