"""What a rule says about a job. One claim becomes the verdict and the others become findings."""

from collections.abc import Iterable
from dataclasses import dataclass

from stallscope.analyzer.printed.events import Event
from stallscope.analyzer.printed.places import Place
from stallscope.analyzer.printed.progress import Progress
from stallscope.analyzer.result import Confidence, GpuId, Role

_MOST_CITED = 2


@dataclass(frozen=True)
class Cited:
    place: Place
    note: str = ""


@dataclass(frozen=True)
class Claim:
    cause: str | None
    kind: str
    summary: str
    evidence: tuple[Cited, ...] = ()
    confidence: Confidence = "medium"
    ranks: frozenset[int] = frozenset()
    hosts: tuple[str, ...] = ()
    gpus: tuple[GpuId, ...] = ()
    advice: tuple[str, ...] = ()
    role: Role = "root-cause"
    otherwise: Role | None = None  # its role if an earlier rule has the root cause; None if it is then untrue
    action: str | None = None  # where it is not the cause's usual one
    usual_advice: bool = True  # whether the cause's general advice follows
    is_hang: bool = False


def cite(events: Iterable[Event], note: str = "") -> tuple[Cited, ...]:
    """The first line, and the first from another process."""
    by_printer: dict[tuple[int | None, str | None], Event] = {}
    for event in events:
        by_printer.setdefault((event.rank, event.host), event)
    return tuple(Cited(event.place, note or _printer(event)) for event in list(by_printer.values())[:_MOST_CITED])


def last_progress(progress: Progress, ranks: frozenset[int]) -> tuple[Cited, ...]:
    own = [mark for mark in progress.recent if mark.rank in ranks]
    return tuple(Cited(mark.place, f"the last progress of rank {mark.rank}") for mark in own[-1:])


def _printer(event: Event) -> str:
    return f"printed by rank {event.rank}" if event.rank is not None else ""


def hosts_of(events: Iterable[Event]) -> tuple[str, ...]:
    return tuple(sorted({event.host for event in events if event.host}))
