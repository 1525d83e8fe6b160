"""What else looks alarming: peer errors, errors that were survived, and anomalies that explain nothing."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from stallscope.analyzer import wording
from stallscope.analyzer.blame.nodes import Absence, Death, Error
from stallscope.analyzer.records.events import Event, cite, printers
from stallscope.analyzer.result import Role
from stallscope.analyzer.rules.claims import OF_A_CUT_OFF, Case, Claim


def find(case: Case) -> Iterator[Claim]:
    facts, hang = case.facts, case.blame.hang
    absent = hang.ranks if hang else frozenset()
    for anomaly in case.reported.anomalies:
        if (not anomaly.only_if_absent or anomaly.ranks & absent) and not (
            case.finish and anomaly.kind in OF_A_CUT_OFF
        ):
            is_harmless = case.finish and not anomaly.effects
            yield replace(Claim.of(anomaly), role="harmless" if is_harmless else "contributing")
    for observation in () if case.finish else case.reported.observations:
        if not (isinstance(hang, Absence) and observation in hang.observations):
            who = case.who(observation.ranks) if observation.ranks else wording.capitalized(observation.subject)
            what = (
                observation.cause,
                observation.kind,
                f"{who} {observation.description}.",
                observation.evidence,
                observation.ranks,
            )
            yield Claim(*what, observation.hosts, advice=observation.advice, role="contributing")
    unused = [
        each for each in case.reported.blockers if hang and not (isinstance(hang, Absence) and each.rank in absent)
    ]
    for blocker in unused[:1]:
        ranks, advice = frozenset([blocker.rank]), (blocker.advice,)
        yield Claim(
            None, "blocked", blocker.description, (blocker.evidence,), ranks, advice=advice, role="contributing"
        )
    peer_errors = [failure.event for failure in case.blame.failures if failure.nature == "peer"]
    for first in [ended for ended in facts.exits if ended.is_first_failure and ended.ranks][:1]:
        if first.ranks <= printers(peer_errors) - absent:
            who = wording.name_ranks(first.ranks)
            summary = f"The launcher reports {who} as failed, but that is only the first process to exit on its node."
            yield Claim(None, "first-exit", summary, cite([first.event]), first.ranks, role="consequence")
    yield from _grouped(
        peer_errors, "consequence", "", "These ranks waited for another rank, or lost their connection to it."
    )
    # A rank that skips a batch after an error is a step out from then on.
    on_absent = [event for event in facts.survived if event.role == "fault" and event.rank in absent]
    yield from _grouped(on_absent, "contributing", " The job continued after it.")
    retried, last = list[Event](), list[Event]()
    for failure in case.blame.unused:
        (retried if case.finish or facts.progress.went_on_after(failure.location) else last).append(failure.event)
    yield from _grouped(last, "contributing", " The logs do not show whether the job continued.")
    went_on = [event for event in (*facts.survived, *retried) if not (event.role == "fault" and event.rank in absent)]
    yield from _grouped(went_on, "harmless", " The job continued after it.")
    yield from _grouped((event for event in facts.notices if event.role == "harmless"), "harmless", "")
    for role in ("contributing", "consequence", "harmless"):
        yield from _grouped((e for e in facts.notices if e.role != "harmless" and _role(e, case) == role), role, "")


def _role(warning: Event, case: Case) -> Role:
    if case.finish or case.facts.progress.went_on_after(warning.location, warning.rank):
        return "harmless"
    root = case.blame.root.location if isinstance(case.blame.root, Error | Death) else None
    return "consequence" if root and root.is_before(warning.location) else "contributing"


def _grouped(
    events: Iterable[Event], role: Role, ending: str, if_unknown: str = "An exception was printed."
) -> Iterator[Claim]:
    groups: dict[str, list[Event]] = defaultdict(list)
    for event in events:
        groups[event.message.id].append(event)
    for kind, own in groups.items():
        ranks = printers(own)
        meaning = if_unknown if own[0].is_about("exception") else own[0].meaning
        by = f", from {wording.name_ranks(ranks)}" if ranks else ""
        summary = f"{meaning}{ending} ({wording.counted(sum(event.count for event in own), 'line')}{by})"
        looks_alarming = role == "harmless" and (own[0].says("error") or own[0].is_about("exception"))
        yield Claim(None, kind, summary, cite(own[:1]), ranks, role=role, looks_alarming=looks_alarming)
