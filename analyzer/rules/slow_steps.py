"""The job moves, and its step times show a slowdown, or what bounds all ranks alike."""

from collections.abc import Iterator

from msgspec.structs import replace

from stallscope.analyzer import wording
from stallscope.analyzer.blame.confidence import Support
from stallscope.analyzer.evidence.model import Strength
from stallscope.analyzer.records.locations import Cited
from stallscope.analyzer.rules.claims import Case, Claim
from stallscope.analyzer.rules.slow_rank import untraced_ranks
from stallscope.analyzer.timing.model import PHASES

BALANCE_KINDS = ("balanced", "one-trace", "no-collectives")
_BOUNDING_SHARE = 0.3
_WHEN_BOUND = {
    "data": "Give the DataLoader more `num_workers`, prepare samples ahead of time, or move them to faster storage.",
    "waiting": "Check the network (`NCCL_DEBUG=INFO` shows the transport), or do more work for each collective.",
    "gaps": "Profile with `with_stack=True` to see what Python does between the operators.",
}


def find(case: Case) -> Iterator[Claim]:
    if not as_the_only_news(case) and (claim := _balance(case)):
        yield replace(claim, cause=None, role="harmless", advice=())
    if (paced := case.facts.paced) and (slowed := paced.slowed):
        where = f", most of it {PHASES[slowed.phase]}" if slowed.phase else ""
        latest = case.facts.progress.latest
        is_carried = paced.times.source == "log" and latest and (latest.step or slowed.step) < slowed.step
        counted = " (counting on where the log's counter restarts)" if is_carried else ""
        summary = (
            f"The job slowed down at step {slowed.step:,}{counted}: "
            f"from {wording.milliseconds(slowed.before_ms)} a step to "
            f"{wording.milliseconds(slowed.after_ms)}{where}. It stayed slow until "
            f"{'it failed' if case.facts.ending.has_failed or case.blame.failures else 'the last step'}."
        )
        yield Claim(None, "slowdown", summary, (Cited(slowed.location, "the first slow step"),), role="contributing")


def as_the_only_news(case: Case) -> Claim | None:
    """The verdict on traces that come without a log's progress or end."""
    facts = case.facts
    has_more = case.blame.root or case.finish or facts.ending.has_failed or facts.progress.latest
    return None if has_more else _balance(case)


def _balance(case: Case) -> Claim | None:
    """What traces show where they show no costly rank. They cover a few steps, and say nothing of the job's end."""
    paced = case.facts.paced
    if paced is None or (times := paced.times).source != "profile" or any(each.is_costly for each in paced.slow):
        return None
    usual, least = (rows.row(0, named=True) for rows in (times.by_worker.median(), times.by_worker.min()))
    shares = {phase: (usual[f"{phase}_ms"] or 0) / usual["step_ms"] for phase in PHASES if phase != "other"}
    bound, untraced = max(shares, key=lambda phase: shares[phase]), untraced_ranks(case, times)
    steps = f"{wording.counted(times.by_step.height, 'traced step')} of {wording.milliseconds(times.step_ms)}"
    is_alone, advice = len(times.workers) == 1, []
    if usual["waiting_ms"] is None:
        kind, summary = "no-collectives", f"The input holds {steps}, but not the time spent in collectives."
        advice.append("Profile with `activities=[ProfilerActivity.CPU, ProfilerActivity.CUDA]`, and let it finish.")
    elif is_alone:
        kind, summary = "one-trace", f"The input holds {steps}, all of one rank."
    else:
        is_clear = "costs the job much time" if paced.slow else "stands out as slow"
        kind, summary = "balanced", f"No {'traced ' * bool(untraced)}rank {is_clear} in {steps}."
    if shares[bound] >= _BOUNDING_SHARE or usual["waiting_ms"] is not None:
        is_everywhere = 2 * (least[f"{bound}_ms"] or 0) >= usual[f"{bound}_ms"] and not is_alone
        who = "It" if is_alone else "Every rank" if is_everywhere else "The typical rank"
        summary += f" {who} spends {shares[bound]:.0%} of a step {PHASES[bound]}"
        summary += ", so data loading limits the job's speed." if bound == "data" else ", more than anywhere else."
        if bound == "waiting" and 2 * times.least_waiting_share < shares[bound]:
            summary += " Most of that is waiting for the last rank, which is a different one in each step."
            advice.append("Even out the ranks' work in each step, for instance by batching samples of similar length.")
        elif bound in _WHEN_BOUND and shares[bound] >= _BOUNDING_SHARE:
            advice.append(_WHEN_BOUND[bound])
    if (idle := (usual["gpu_idle_ms"] or 0) / usual["step_ms"]) >= _BOUNDING_SHARE:
        summary += f" The GPU has no work for {idle:.0%} of a step, so the CPU limits the speed."
    if untraced and usual["waiting_ms"] is not None:
        waited = times.least_waiting_share
        summary += (
            f" There is no complete trace of {wording.name_ranks(untraced)}, which can cost at most the "
            f"{waited:.0%} of a step that {'it waits' if is_alone else 'all the others wait'}."
        )
        advice.insert(0 if waited >= _BOUNDING_SHARE / 2 else len(advice), "Add the other ranks' traces to the input.")
    advice = advice or [f"No rank needs a fix. To go faster, start with the time spent {PHASES[bound]}."] * (
        not is_alone
    )
    middle = times.rows.row(times.rows.height // 2, named=True)
    evidence = Cited(times.location(middle["step"], middle["worker"]), f"a step of {times.name(middle['worker'])}")
    action = "none" if kind != "no-collectives" and not untraced else "collect"
    support = Support(Strength.RECORDED if action == "none" else Strength.SUGGESTED)
    return Claim(
        "inconclusive",
        kind,
        summary,
        (evidence,),
        advice=tuple(advice),
        general_advice=(),
        action=action,
        support=support,
    )
