"""All ranks wait in the very first collective. Nobody is late and nothing differs, so no data has ever moved."""

from stallscope.analyzer import wording
from stallscope.analyzer.blame.confidence import Support
from stallscope.analyzer.blame.nodes import Hang
from stallscope.analyzer.evidence.model import Strength
from stallscope.analyzer.records.locations import Cited
from stallscope.analyzer.rules.claims import Case, Claim, name_calls


def find(hang: Hang, case: Case) -> Claim | None:
    roster, waits = case.facts.roster, [wait for wait in hang.waiting.waits if not wait.is_assumed]
    is_first = bool(waits) and all(wait.call.position and wait.call.position[1] == 1 for wait in waits)
    if not is_first or hang.waiting.ranks != roster.ranks or len(roster.ranks) < 2:
        return None
    if case.facts.progress.began_before(waits[0].location):
        return None
    who = "All ranks" if roster.world_size else wording.capitalized(wording.name_ranks(roster.ranks))
    return Claim(
        cause="topology" if len(roster.processes.hosts) == 1 else "network-config",
        kind="first-collective",
        summary=(f"{who} timed out in their first call, {name_calls((waits[0].call,))}, although no rank was late."),
        evidence=(Cited(waits[0].location, "the first collective"),),
        support=Support(Strength.INFERRED if roster.world_size else Strength.SUGGESTED),
    )
