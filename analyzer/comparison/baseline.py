"""`diagnose --baseline`: how a run differs from a good one, as findings."""

from collections.abc import Iterator
from dataclasses import replace

from stallscope.analyzer.comparison import changes
from stallscope.analyzer.comparison.changes import Change
from stallscope.analyzer.comparison.difference import Compared
from stallscope.analyzer.comparison.step_time import StepChange
from stallscope.analyzer.diagnosis.verdict import ROLE_ORDER
from stallscope.analyzer.result import REGRESSION, Diagnosis, Finding, Role

# How many times, and how many milliseconds, a figure must grow to be more than jitter.
_STEP_TIME, _LATENCY = (1.15, 1), (1.5, 5)


def with_findings(good: Compared, new: Compared) -> Diagnosis:
    """The comparison's findings come first in their role."""
    diagnosis, step = new.diagnosis, StepChange.between(good.profile, new.profile)
    changed = [
        *_slower(step, good.profile.latency_ms, new.profile.latency_ms),
        *changes.of_transports(good.profile, new.profile),
        *changes.of_messages(good.messages, new.messages),
    ]
    of_versions: Role = "contributing" if changed or diagnosis.verdict.cause != "healthy" else "harmless"
    by_role: list[tuple[Role, list[Change]]] = [
        ("contributing", changed),
        (of_versions, list(changes.of_versions(good.profile, new.profile))),
        ("harmless", [Change("baseline", _coverage(good, new))]),
    ]
    culprits = {f"{REGRESSION}step-time": step.culprits if step else ()}
    added = [
        Finding(role, None, c.kind, diagnosis.verdict.attempt, culprits.get(c.kind, ()), (), c.summary, c.evidence)
        for role, own in by_role
        for c in own
    ]
    findings = sorted([*added, *diagnosis.findings], key=lambda finding: ROLE_ORDER.index(finding.role))
    return replace(diagnosis, findings=tuple(findings))


def _slower(step: StepChange | None, good_latency: float | None, new_latency: float | None) -> Iterator[Change]:
    if step:
        is_a_timeline = step.good.pace.source == step.new.pace.source == "timeline"
        before, now = (speed.pace.step_ms if is_a_timeline else speed.mean_ms for speed in (step.good, step.new))
        if _has_grown(before, now, *_STEP_TIME) and (is_a_timeline or step.is_slower):
            grown = _up("step time" + " by the log" * (step.new.pace.source == "log"), before, now)
            yield Change(f"{REGRESSION}step-time", " ".join(filter(None, [grown, step.explanation, *step.next_steps])))
    if good_latency is not None and new_latency is not None and _has_grown(good_latency, new_latency, *_LATENCY):
        yield Change(f"{REGRESSION}latency", _up("negotiation latency", good_latency, new_latency))


def _has_grown(before: float, now: float, times: float, least: float) -> bool:
    return now >= times * before and now - before >= least


def _up(name: str, before: float, now: float) -> str:
    return f"The {name} is {now:,.1f} ms, up from {before:,.1f} ms in the baseline."


def _coverage(good: Compared, new: Compared) -> str:
    before, now = good.profile, new.profile
    aspects = {
        "step time": before.speeds and now.speeds,
        "negotiation latency": before.latency_ms is not None and now.latency_ms is not None,
        "transports": before.transports and now.transports,
        "versions": before.versions.keys() & now.versions.keys(),
        "messages": good.messages is not None and new.messages is not None,
    }
    done, lacking = (
        ", ".join(name for name, can in aspects.items() if bool(can) == wanted) for wanted in (True, False)
    )
    parts = [f"Compared with the baseline: {done or 'nothing'}.", f"Not in both runs: {lacking}." * bool(lacking)]
    return " ".join(filter(None, [*parts, new.why_no_ratio(good)]))
