"""Errors in which PyTorch compares the ranks. The odd rank accuses a healthy one, so every rank's word is a fact."""

from collections.abc import Iterator

from msgspec.structs import replace

from stallscope.analyzer.catalogue import Message
from stallscope.analyzer.evidence import wait_graph
from stallscope.analyzer.evidence.common import Facts
from stallscope.analyzer.evidence.model import Anomaly, Call, Failure, Issued, Reported, Stall, Strength, Wait
from stallscope.analyzer.records import fields
from stallscope.analyzer.records.events import Event, about, printers
from stallscope.analyzer.records.locations import Location
from stallscope.analyzer.records.output import Output

_TOO_MANY = Message(
    "given.too-many-processes",
    "fault",
    "{code} processes joined a job of {size}, so some share a rank, or belong to another job.",
    "PyTorch",
    (),
    cause="launch-config",
    kind="too-many-processes",
    blames="nobody",
    advice=(
        "Start exactly WORLD_SIZE processes, each with its own RANK, and give each job its own MASTER_PORT.",
        "End any process that is left from an earlier job.",
    ),
)
_TENANTS_THAT_ARE_RANKS = 3  # one or two other processes on a GPU can be anyone's


def read(output: Output, facts: Facts, reported: Reported) -> None:
    events = [failure.event for failure in facts.failures if failure.is_known]
    reported.calls += _compared(events, facts)
    if naming := about(events, "names-absent"):
        absent, location = wait_graph.union(event.ranks for event in naming), naming[0].location
        call = Call("a monitored barrier" if naming[0].says("barrier") else "a collective")
        ready = printers(naming) - absent or frozenset([0]) - absent
        reported.waits.append(
            Wait(call, ready, absent, location, "barrier", Strength.STATED, bool(facts.roster.world_size))
        )
        reported.stalls.append(Stall(location, "barrier", is_lasting=True))
    reported.failures += _too_many_processes(output)
    tenants = max(map(fields.other_processes, events), default=0)
    if tenants >= _TENANTS_THAT_ARE_RANKS and not 1 < len(facts.roster.ranks) < tenants:
        what = f"The error lists {tenants} other processes on the same GPU."
        reported.anomalies.append(Anomaly("gpu-binding", "same-gpu", what, (), effects=("fills-memory",)))


def _too_many_processes(output: Output) -> Iterator[Failure]:
    """The barrier opens at exactly the job's size, so a count above that never clears."""
    for event in output.events.about("joining", "joined")[-1:]:
        if int(event.code or 0) > (event.size or 0) > 0 and not output.progress.went_on_after(event.location):
            yield Failure(replace(event, message=_TOO_MANY), "own", _TOO_MANY.id)


def _compared(events: list[Event], facts: Facts) -> Iterator[Issued]:
    """One for each rank and kind of check."""
    seen: dict[tuple[str, int], Issued] = {}

    def note(event: Event, rank: int, name: str, sizes: str, strength: Strength = Strength.STATED) -> None:
        kind = event.message.kind or ""
        seen[kind, rank] = _issued(kind, frozenset([rank]), name, sizes, event.location, strength)

    for event in about(events, "fingerprint", "parameter-count"):
        for rank, op, shape, dtype in fields.fingerprints(event) if event.is_about("fingerprint") else ():
            note(event, int(rank), op.lower(), f"{shape} {dtype}".strip())
        for rank, count in fields.parameter_counts(event) if event.is_about("parameter-count") else ():
            # A rank whose exchange timed out reads its peers' counts as 0.
            note(
                event,
                int(rank),
                "DDP's check of the model",
                f"{count} parameters",
                Strength.STATED if int(count) else Strength.SUGGESTED,
            )
    yield from seen.values()
    differing = about(events, "differs-from-rank-0")
    ranks = printers(differing).union(*(event.ranks for event in differing))
    if len(ranks) > 1 and ranks == facts.roster.ranks - {0} and facts.roster.world_size:
        for side, sizes in ((frozenset([0]), "parameters of one size"), (ranks, "parameters of another size")):
            yield _issued(
                "parameter-sizes", side, "DDP's check of the model", sizes, differing[0].location, Strength.STATED
            )


def _issued(kind: str, ranks: frozenset[int], name: str, sizes: str, location: Location, strength: Strength) -> Issued:
    return Issued(Call(name, name, position=(kind, 0), sizes=sizes), ranks, location, kind, strength)
