"""The job moves, but the timeline shows that ranks keep waiting for the same few."""

from collections.abc import Iterator

from msgspec.structs import replace

from stallscope.analyzer import wording
from stallscope.analyzer.blame.confidence import Support
from stallscope.analyzer.facts.model import Basis
from stallscope.analyzer.printed.places import Cited
from stallscope.analyzer.result import Timing
from stallscope.analyzer.rules.absent_rank import WORK_ON_ONE_RANK
from stallscope.analyzer.rules.claims import Case, Claim
from stallscope.analyzer.timing.measure import Measured
from stallscope.analyzer.timing.slowness import LateRanks

_HIDDEN_SHARE = 0.35
_HIDDEN_PAUSE_MS = 2000
_STEPS_FOR_HIGH_CONFIDENCE = 20
_ADVICE = {
    "constant": "Compare its data loading and batch sizes with another rank's: `py-spy record --pid PID` on both.",
    "periodic": WORK_ON_ONE_RANK,
    "occasional": "Look for slow reads from storage, garbage collection, or other users of its host.",
    "worsening": "Watch its memory and its GPU's temperature (`nvidia-smi dmon -o DT`): a leak or heat does this.",
}


def find(case: Case) -> Iterator[Claim]:
    if measured := case.facts.measured:
        if measured.late:
            yield late_claim(case, measured, measured.late)
        if not (measured.late and measured.late.is_the_cause):
            yield from _hidden_by_the_cache(measured)


def late_claim(case: Case, measured: Measured, late: LateRanks) -> Claim:
    worst, timing = late.worst, measured.timing
    is_whole_host = len(case.facts.roster.whole_hosts(late.ranks)) == 1
    verb = "are" if len(late.ranks) > 1 else "is"
    summary = (
        f"{case.who(late.ranks)} {verb} {wording.duration(worst.cost_ms / 1000)} late "
        f"{_how_often(late, timing)}, which is {worst.share_of_run:.0%} of the run "
        f"({wording.duration(worst.lost_seconds)})."
    )
    steps = [_ADVICE[worst.pattern]]
    if is_whole_host:
        summary += " That is every rank of one host."
        steps.insert(0, "Look at what the host's ranks share: its CPU load, its disks and its network link.")
    is_sure = (
        worst.pattern == "constant" and worst.late_steps >= _STEPS_FOR_HIGH_CONFIDENCE and worst.share_of_run >= 0.25
    )
    return Claim(
        cause="straggler",
        kind="slow-host" if is_whole_host else "slow" if worst.pattern == "constant" else worst.pattern,
        summary=summary,
        evidence=(Cited(measured.worst_waits[worst.rank], f"the longest wait for rank {worst.rank} ends here"),),
        support=Support(Basis.RECORDED, is_sure),
        ranks=late.ranks,
        advice=tuple(steps),
        role="root-cause" if late.is_the_cause else "contributing",
        general_advice=(),
    )


def _how_often(late: LateRanks, timing: Timing) -> str:
    worst = late.worst
    if worst.pattern == "periodic":
        return f"every {worst.period_steps} steps"
    if worst.pattern == "occasional":
        return f"on {worst.late_steps:,} of {timing.steps:,} steps"
    growth = ", and later as the run goes on" if worst.pattern == "worsening" else ""
    return f"on {worst.late_steps / timing.steps:.0%} of steps{growth}"


def _hidden_by_the_cache(measured: Measured) -> Iterator[Claim]:
    hidden = measured.hidden
    if hidden is None:
        return
    is_pause = hidden.longest_ms >= max(_HIDDEN_PAUSE_MS, 10 * measured.timing.step_ms)
    if hidden.share_of_run < _HIDDEN_SHARE and not is_pause:
        return
    claim = Claim(
        cause="straggler",
        kind="hidden-by-cache",
        summary=(
            f"Ranks wait {wording.duration(hidden.median_ms / 1000)} for each other on {hidden.steps:,} of "
            f"{measured.timing.steps:,} steps, which is {hidden.share_of_run:.0%} of the run. The response cache "
            "hides who is late, so the rank cannot be named."
        ),
        evidence=(Cited(hidden.place, f"waits {wording.duration(hidden.longest_ms / 1000)}, with no ready ticks"),),
        support=Support(Basis.RECORDED),
        action="collect",
        general_advice=(),
    )
    yield claim if hidden.share_of_run >= _HIDDEN_SHARE / 3 else replace(claim, role="contributing")
