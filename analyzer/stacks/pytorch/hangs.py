"""A PyTorch job's hang, from the source that says most."""

from stallscope.analyzer.blame.standoff import Standoff, Wait
from stallscope.analyzer.facts.hang import Hang
from stallscope.analyzer.printed.events import Event
from stallscope.analyzer.stacks.pytorch.dumps import Dumps
from stallscope.analyzer.stacks.pytorch.timeouts import Timeouts, Witnesses


def from_calls(dumps: Dumps | None, timeouts: Timeouts, naming: list[Event], witnesses: Witnesses) -> Hang | None:
    """`naming` are the lines in which PyTorch itself says who was absent."""
    views = [
        dumps.standoff(witnesses.ranks) if dumps else None,
        _as_named(naming, witnesses),
        timeouts.standoff(witnesses),
    ]
    known = [view for view in views if view and view.waits]
    standoff = next((view for view in known if view.absent or view.sides), known[0] if known else None)
    start = timeouts.first or (standoff.waits[0].place if standoff else None)
    if start is None:
        return None
    # A dump alone may be of a job that was running, with calls in flight.
    is_lasting = bool(timeouts.first or naming)
    if not is_lasting and standoff and not (standoff.absent or standoff.sides):
        return None
    return Hang(standoff, start, timeouts.seconds, is_lasting, source="calls")


def _as_named(naming: list[Event], witnesses: Witnesses) -> Standoff | None:
    if not naming:
        return None
    absent = frozenset().union(*(event.ranks for event in naming))
    ranks = witnesses.ranks | absent | {0}
    name = "a monitored barrier" if "arrier" in naming[0].text else "a collective"
    # A barrier names only the first absent rank, unless it was asked to wait for all.
    return Standoff(ranks, (Wait(name, ranks - absent, naming[0].place),), witnesses.size_is_known)
