"""Ranks were reported missing, and the job went on. At start-up that is harmless; later it is a straggler."""

from collections.abc import Iterator

from stallscope.analyzer import wording
from stallscope.analyzer.blame.confidence import Support
from stallscope.analyzer.evidence.model import Strength
from stallscope.analyzer.evidence.wait_graph import union
from stallscope.analyzer.records.locations import Cited
from stallscope.analyzer.rules.absent_rank import WORK_ON_ONE_RANK
from stallscope.analyzer.rules.claims import Case, Claim

_COST_ONLY_TIME = (
    "No fix is needed if this is rare. Otherwise find out what that rank does alone before this collective, such as "
    "loading data."
)


def find(case: Case) -> Iterator[Claim]:
    facts, cleared = case.facts, [alarm for alarm in case.reported.alarms if alarm.has_cleared]
    in_training = [alarm for alarm in cleared if not alarm.is_at_start_up]
    if not (alarms := in_training or cleared):
        return
    ranks = union(alarm.missing for alarm in alarms)
    ranks = frozenset() if ranks == facts.roster.ranks and len(ranks) > 1 else ranks
    who = case.who(ranks) if ranks else "Some ranks"
    evidence = tuple(Cited(alarm.location, "a stall warning") for alarm in alarms[:1] + alarms[1:][-1:])
    if not in_training:
        summary = f"{who} started late. The stall ended, and training continued."
        yield Claim("straggler", "slow-start", summary, evidence, ranks, role="harmless")
        return
    finish, latest = case.finish, facts.progress.latest
    after = finish or (latest.location if latest and not case.blame.hang else None)
    is_between_steps = any(mark.location.is_before(alarms[0].location) for mark in facts.progress.first)
    is_a_minority = 0 < 2 * len(ranks) < len(facts.roster.ranks)
    yield Claim(
        cause="straggler",
        kind="recovered",
        summary=(
            f"{who} kept the others waiting ({wording.counted(len(alarms), 'stall warning')}). The stall ended, "
            f"and the job {'finished' if finish else 'continued'}."
        ),
        evidence=evidence + ((Cited(after, "after the last warning"),) if after else ()),
        ranks=ranks,
        general_advice=(WORK_ON_ONE_RANK if ranks == {0} else _COST_ONLY_TIME,),
        support=Support(Strength.STATED, bool(finish) and is_between_steps and is_a_minority),
    )
