"""A catalogued error that training did not outlive."""

from msgspec.structs import replace

from stallscope.analyzer import wording
from stallscope.analyzer.blame.nodes import Error
from stallscope.analyzer.catalogue.steps import Advice
from stallscope.analyzer.evidence.model import Trait
from stallscope.analyzer.records.events import cite, hosts_of, one_of_each
from stallscope.analyzer.records.locations import Cited
from stallscope.analyzer.result import CALLER
from stallscope.analyzer.rules.claims import Case, Claim


def find(error: Error, case: Case) -> Claim | None:
    if not error.first.is_known:
        return None
    events = [failure.event for failure in error.failures]
    telling = next((event for event in events if event.message.sure), events[0])
    message = telling.message
    hosts = hosts_of(event for event in events if event.message.blames != "nobody")
    subject = case.who(error.ranks) if error.ranks else f"On {wording.some_of(hosts)}" if hosts else ""
    if error.spread == "job":
        subject, hosts = case.everyone(error.printers) if error.printers else "", ()
    stack = next((failure.stack for failure in error.failures if failure.stack and failure.stack.is_users), None)
    by_kind: dict[str | None, Advice] = {}  # two messages of one kind give the same fix in other words
    for event in one_of_each([telling, *events]):
        if event.advice:
            by_kind.setdefault(event.message.kind, event.advice)
    advice = tuple(step for steps in by_kind.values() for step in steps)
    claim = Claim(
        cause=message.cause,
        kind=message.kind or "error",
        summary=(f"{subject}: " if subject else "")
        + telling.meaning
        + (f" It was raised at {stack.own_line or stack.where}." if stack else ""),
        evidence=cite(event for event in events if event.message is message)
        + ((Cited(stack.location, CALLER),) if stack else ()),
        ranks=error.ranks,
        hosts=hosts,
        advice=advice,
        general_advice=() if advice else None,  # the cause's is the last resort
        action=message.action,
        meaning=telling.meaning,
    )
    waited = [failure.stack for failure in case.blame.failures if failure.nature == "peer" and failure.stack]
    is_of_gradients = waited and all(each.waits_in == "computation" for each in waited)
    if events[0].is_about("pytorch.received-other-size", "network.gloo-sizes") and is_of_gradients:
        summary = (
            f"{claim.summary} The other ranks were exchanging gradients, so this one was probably in another "
            f"collective."
        )
        return replace(claim, cause="collective-mismatch", summary=summary, general_advice=None)
    is_at_start_up = Trait.IS_CONNECTING in case.reported.traits and not case.facts.progress.began_before(
        events[0].location
    )
    if events[0].is_about("connection") and is_at_start_up:
        summary = f"{claim.summary} Training had not started, so the network setup is the most likely reason."
        return replace(claim, cause="network-config", summary=summary)
    return claim
