"""The job moves, but its step times show that ranks keep waiting for the same few."""

from collections.abc import Iterator, Sequence

import polars as pl

from stallscope.analyzer import wording
from stallscope.analyzer.blame.confidence import Support
from stallscope.analyzer.evidence.model import Strength
from stallscope.analyzer.records.locations import Cited
from stallscope.analyzer.rules.absent_rank import WORK_ON_ONE_RANK
from stallscope.analyzer.rules.claims import Case, Claim
from stallscope.analyzer.timing.measure import Measured
from stallscope.analyzer.timing.model import OWN_PHASES, StepTimes
from stallscope.analyzer.timing.stragglers import SlowWorker, Stragglers

_HIDDEN_SHARE = 0.35
_HIDDEN_PAUSE_MS = 2000
_STEPS_FOR_HIGH_CONFIDENCE = 8
_SHARE_FOR_HIGH_CONFIDENCE = 0.25
_MOST_SENTENCES = 3
_SAME_WORK = (
    "Check that its batches are no larger or longer than the others'. If they are alike, compare its device's clocks "
    "and load: `nvidia-smi -q -d CLOCK,PERFORMANCE`."
)
_UNNAMED_WORK = "Profile that rank with `with_stack=True`, or run `py-spy record --pid PID` on it."
_ADVICE = {
    "data": "Look at that rank's data loading: its shard's sample sizes, its storage, and its host's free CPU cores.",
    "forward": _SAME_WORK,
    "backward": _SAME_WORK,
    "optimizer": "Check how the optimizer's state is sharded, and whether that rank offloads or clips alone.",
    "regions": "See what that region does on this rank that it does not do on the others.",
    "gaps": f"Look for logging, garbage collection or file access on that rank. {_UNNAMED_WORK}",
}
_ADVICE_BY_PATTERN = {
    "periodic": WORK_ON_ONE_RANK,
    "occasional": "Look for slow reads from storage, garbage collection, or other users of its host.",
    "worsening": (
        "Watch its memory and its GPU's temperature (`nvidia-smi dmon -o DT`): a leak or overheating can cause this."
    ),
}
_WITHOUT_PHASES = "Compare its data loading and batch sizes with another rank's: `py-spy record --pid PID` on both."


def find(case: Case) -> Iterator[Claim]:
    yield from stragglers(case)
    if (measured := case.facts.measured) and not (measured.late and measured.late.workers[0].is_costly):
        yield from _hidden_by_the_cache(measured)


def stragglers(case: Case) -> Iterator[Claim]:
    return (_claim(case, found) for found in case.facts.stragglers)


def _claim(case: Case, found: Stragglers) -> Claim:
    times, worst, ranks = found.times, found.workers[0], found.ranks
    alike: dict[tuple[str, str], list[SlowWorker]] = {}
    for each in found.workers:
        alike.setdefault((each.pattern, next(iter(each.phases))), []).append(each)
    summary = " ".join(_sentence(case, times, group) for group in list(alike.values())[:_MOST_SENTENCES])
    phases = [] if times.source == "timeline" else [phase for _, phase in alike]
    advice, mechanism = [advice_on(phase) for phase in phases], next(iter(phases), "")
    if worst.pattern in _ADVICE_BY_PATTERN or not phases:
        advice.append(_ADVICE_BY_PATTERN.get(worst.pattern, _WITHOUT_PHASES))
    if other_input := _other_input(times, worst.worker):
        summary, mechanism = summary + other_input, "larger inputs"
        advice = ["Give every rank batches of the same size and length.", *(a for a in advice if a != _SAME_WORK)]
    if is_whole_host := len(case.facts.roster.whole_hosts(ranks)) == 1:
        summary += " That is every rank of one host."
        advice.insert(0, "Look at what the host's ranks share: its CPU load, its disks and its network link.")
    if ranks and (second_hand := times.share_no_group_with(ranks)):
        verb = "share" if len(second_hand) > 1 else "shares"
        who = wording.capitalized(wording.name_ranks(second_hand))
        summary += f" {who} {verb} no subgroup with {wording.name_ranks(ranks)}, but can be delayed through others."
    # A log that just stops may be of a hang, which a slow rank does not explain.
    is_the_cause = worst.is_costly and (times.source != "log" or case.finish is not None)
    return Claim(
        cause="straggler",
        kind="slow-host" if is_whole_host else worst.pattern,
        summary=summary,
        evidence=tuple(_evidence(times, found.workers)),
        support=_support(case, times, worst),
        ranks=ranks,
        advice=tuple(advice),
        role="root-cause" if is_the_cause else "contributing",
        general_advice=(),
        mechanism=mechanism,
    )


def _support(case: Case, times: StepTimes, worst: SlowWorker) -> Support:
    shows_all_ranks = times.source == "timeline" or (times.source == "profile" and not untraced_ranks(case, times))
    is_plain = len(worst.steps) >= _STEPS_FOR_HIGH_CONFIDENCE and worst.share >= _SHARE_FOR_HIGH_CONFIDENCE
    is_sure = shows_all_ranks and is_plain and worst.pattern != "occasional"
    return Support(Strength.RECORDED if times.by_step.height > 2 else Strength.SUGGESTED, is_sure)


def untraced_ranks(case: Case, times: StepTimes) -> frozenset[int]:
    return case.facts.roster.ranks - set(times.rows.drop_nulls("own_ms")["worker"].unique())


def advice_on(phase: str) -> str:
    """For a rank that is slow in it."""
    return _ADVICE.get(phase, _UNNAMED_WORK)


def _sentence(case: Case, times: StepTimes, group: Sequence[SlowWorker]) -> str:
    worst, ranks = group[0], frozenset(each.worker for each in group if each.worker >= 0)
    counted = f"on {times.in_steps(len(worst.steps), worst.worker):,} of {times.in_steps():,} steps"
    always = "on every step" if times.by_step.height > 1 else "in the one step that was traced"
    often = {
        "slow": always if len(worst.steps) == times.by_step.height else counted,
        "onset": f"on every step from step {worst.steps[0]:,} on",
        "worsening": f"{counted}, and more as the run goes on",
        "periodic": f"every {worst.period} steps",
        "occasional": counted,
    }
    return (
        f"{case.who(ranks)} {'spend up to' if len(ranks) > 1 else 'spends'} {wording.milliseconds(worst.extra_ms)} "
        f"more {_where_it_goes(times, worst)} {often[worst.pattern]}, which is {worst.share:.0%} of the job's time"
        f"{' since' * (worst.pattern == 'onset')}."
    )


def _where_it_goes(times: StepTimes, slow: SlowWorker) -> str:
    """The phases that hold most of its extra time, and the region or operator if one does."""
    if times.source == "timeline":
        return "before the collectives"
    phases = [phase for phase, ms in slow.phases.items() if 4 * ms >= slow.extra_ms][:2] or list(slow.phases)[:1]
    own, ms = pl.col("worker") == slow.worker, pl.col("ms")
    extra = ms.filter(own).sum() - ms.filter(~own).sum() / max(1, len(times.workers) - 1)
    names = times.named.filter(phase=phases[0]).group_by("name").agg(extra=extra).sort("extra", "name").tail(1)
    told = [OWN_PHASES[phase] for phase in phases]
    for name in names.filter(2 * pl.col("extra") >= slow.lost_ms / times.by_step.height)["name"]:
        name = wording.shortened(name.rpartition("evaluate_function: ")[2], 60)
        told[0] = f'in the region "{name}"' if phases[0] == "regions" else f"{told[0]} ({name})"
    return " and ".join(told)


def _other_input(times: StepTimes, worker: int) -> str:
    others = {shape for each, shape in times.shapes.items() if each != worker}
    if len(others) != 1 or times.shapes.get(worker, min(others)) in others:
        return ""
    return f" Its batch has the shape {times.shapes[worker]}, and the others' {min(others)}."


def _evidence(times: StepTimes, slow: Sequence[SlowWorker]) -> Iterator[Cited]:
    for each in slow[:_MOST_SENTENCES]:
        yield Cited(times.location(each.worst_step, each.worker), f"the slowest step of {times.name(each.worker)}")
    peers = times.rows.filter(~pl.col("worker").is_in([each.worker for each in slow]), step=slow[0].worst_step)
    for peer in peers["worker"].head(1):
        yield Cited(times.location(slow[0].worst_step, peer), f"the same step of {times.name(peer)}")


def _hidden_by_the_cache(measured: Measured) -> Iterator[Claim]:
    hidden = measured.hidden
    if hidden is None:
        return
    is_pause = hidden.longest_ms >= max(_HIDDEN_PAUSE_MS, 10 * measured.timing.step_ms)
    if hidden.share_of_run < _HIDDEN_SHARE and not is_pause:
        return
    yield Claim(
        cause="straggler",
        kind="hidden-by-cache",
        summary=(
            f"Ranks wait {wording.duration(hidden.median_ms / 1000)} for each other on {hidden.steps:,} of "
            f"{measured.timing.steps:,} steps, which is {hidden.share_of_run:.0%} of the run. The response cache "
            "hides which rank is late."
        ),
        evidence=(Cited(hidden.location, f"waits {wording.duration(hidden.longest_ms / 1000)}, and no rank is named"),),
        support=Support(Strength.RECORDED),
        action="collect",
        role="root-cause" if hidden.share_of_run >= _HIDDEN_SHARE / 3 else "contributing",
        general_advice=(),
    )
