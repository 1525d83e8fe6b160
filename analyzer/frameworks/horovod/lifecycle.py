"""Horovod's rendezvous, a second init in one process, elastic resizes, and ranks that shut it down."""

from collections.abc import Iterator

from msgspec.structs import replace

from stallscope.analyzer.evidence import wait_graph
from stallscope.analyzer.evidence.common import Facts
from stallscope.analyzer.evidence.exits import SIGTERM, ranks_of
from stallscope.analyzer.evidence.model import (
    Anomaly,
    Call,
    Departure,
    Failure,
    Reported,
    Resize,
    SecondInit,
    Strength,
    Wait,
)
from stallscope.analyzer.records.events import printers
from stallscope.analyzer.records.locations import Cited
from stallscope.analyzer.records.output import Output

_INIT = Call("hvd.init()", "init", purpose="start-up")


def read(output: Output, facts: Facts, reported: Reported) -> None:
    events = output.events
    is_elastic = bool(events.about("elastic", "elastic-reset", "elastic-start"))
    if is_elastic or any("broadcast_object_fn" in wait.call.name for wait in reported.waits):
        sizes = [event.size for event in output.previous.events.about("elastic-reset")] if output.previous else []
        location = output.start.cited if output.start.reason == "elastic-reset" else None
        reported.resize = Resize(location, sizes[-1] if sizes else None)
    reported.second_init = None if is_elastic else _second_init(output, facts, reported)
    timeouts = events.about("rendezvous-timeout")
    late, ready = wait_graph.union(event.ranks for event in timeouts), printers(timeouts)
    # Where several ranks reached the server and miss the same peer, the network works.
    if late - ready and (reported.second_init or (len(ready) > len(late) and not late & ready)):
        reported.waits.append(Wait(_INIT, ready, late - ready, timeouts[0].location, "rendezvous", Strength.STATED))
    reported.departures += _left_in_good_order(facts)
    for event in events.about("worker-failed") if not facts.exits else ():
        meaning = "An elastic worker failed, and the logs show no error from it."
        message = replace(event.message, meaning=meaning, cause="rank-crash", kind="elastic-worker", blames="host")
        reported.failures.append(Failure(replace(event, message=message), "either", "elastic-worker", is_final=False))
    for event in events.about("event-loop")[:1]:
        what = "Open MPI's event loop was entered twice, as in a reported hang that was never explained."
        reported.anomalies.append(Anomaly(None, "event-loop", what, (Cited(event.location),)))


def _second_init(output: Output, facts: Facts, reported: Reported) -> SecondInit | None:
    progress, began, timeouts = output.progress, output.start.cited, output.events.about("rendezvous-timeout")
    latest = tuple(Cited(mark.location, "the last step found") for mark in progress.recent[-1:])
    if output.start.reason == "re-init" and began:
        if progress.went_on_after(began) or (facts.stop and not reported.stalls and progress.recent):
            return None
        had_nccl = output.previous and not output.previous.tables["communicators"].is_empty()
        note = (
            "NCCL was initialized only the first time."
            if had_nccl and output.tables["communicators"].is_empty()
            else ""
        )
        return SecondInit((Cited(began, "the second init"), *latest), note)
    # There is a rendezvous only in init, and the job had trained before it.
    return SecondInit(latest) if timeouts and progress.began_before(timeouts[0].location) else None


def _left_in_good_order(facts: Facts) -> Iterator[Departure]:
    """Horovod's shutdown error needs a rank that left in good order, and that rank is one that did not complain."""
    peer_errors = [each for each in facts.peer_errors if each.manner == "left"]
    complainers, failed = (
        printers(each.event for each in facts.peer_errors),
        ranks_of(e for e in facts.exits if e.status == 1),
    )
    if not complainers:  # without tags, they are the ranks that failed, if there are as many
        complainers = failed if len(failed) == sum(each.event.count for each in peer_errors) else frozenset()
    silent = facts.roster.ranks - complainers - ranks_of(ended for ended in facts.exits if ended.signal != SIGTERM)
    has_exit_list = any(ended.event.is_about("launchers.gloo-exit") for ended in facts.exits)
    lost_a_peer = any(each.manner in ("lost", "timeout") for each in facts.peer_errors)
    if not (peer_errors and complainers) or (lost_a_peer and not has_exit_list) or facts.stop or not silent:
        return
    if has_exit_list:  # horovodrun lists every status but 0
        silent = silent - ranks_of(facts.exits) or silent
    # An excerpt is silent about most ranks, and a launcher kills some before they speak.
    is_the_only_one = len(silent) == 1 and (silent <= facts.progress.ranks or len(complainers) > 1)
    if facts.progress.recent and (facts.ending.has_failed or facts.measured or is_the_only_one):
        is_named = len(silent) == 1 or (has_exit_list and len(silent) < len(complainers))
        ranks, strength = (silent, Strength.INFERRED) if is_named else (frozenset[int](), Strength.SUGGESTED)
        yield Departure("silent", ranks, (), strength, among=silent)
