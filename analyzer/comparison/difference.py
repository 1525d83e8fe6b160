"""`stallscope compare`. A Comparison's fields are its JSON report's: docs/compare.schema.json describes them."""

from dataclasses import dataclass

from stallscope.analyzer.comparison import changes
from stallscope.analyzer.comparison.changes import Change
from stallscope.analyzer.comparison.messages import Messages
from stallscope.analyzer.comparison.profile import Profile, Speed
from stallscope.analyzer.comparison.step_time import PhaseChange, StepChange
from stallscope.analyzer.result import SCHEMA_VERSION, Diagnosis, Outcome, StepSource

_TOLD_OTHERWISE = ("slowdown", "hidden-by-cache")


@dataclass(frozen=True)
class Compared:
    """One of the two runs."""

    diagnosis: Diagnosis
    profile: Profile
    messages: Messages | None

    def why_no_ratio(self, good: "Compared") -> str | None:
        before, now = good.profile.why_no_speed, self.profile.why_no_speed
        if before and before == now:
            return f"Neither run gives a step time: in each, {now}."
        reasons = {"The baseline": before, "The new run": now}
        return " ".join(f"{run} gives no step time: {why}." for run, why in reasons.items() if why) or None


@dataclass(frozen=True)
class Side:
    name: str
    cause: str
    outcome: Outcome
    world_size: int | None
    source: StepSource | None
    steps: int | None
    step_ms: float | None


@dataclass(frozen=True)
class Comparison:
    schema_version: int
    summary: str
    step_time_ratio: float | None  # new over good
    reason: str | None  # why there is no ratio
    is_beyond_noise: bool
    culprit_ranks: tuple[int, ...]
    culprit_hosts: tuple[str, ...]
    phases: tuple[PhaseChange, ...]
    changes: tuple[Change, ...]
    next_steps: tuple[str, ...]
    good: Side
    new: Side

    def is_slower_by_more_than(self, percent: float) -> bool:
        return self.is_beyond_noise and (self.step_time_ratio or 0) > 1 + percent / 100


def compare(good: Compared, new: Compared, names: tuple[str, str]) -> Comparison:
    step, reason, verdict = StepChange.between(good.profile, new.profile), new.why_no_ratio(good), new.diagnosis.verdict
    culprits = step.culprits if step else ()
    hosts = {place.host for place in new.diagnosis.topology.ranks if place.rank in culprits and place.host}
    has_failed = new.diagnosis.job.outcome in ("failed", "hung")
    sentences = [step.headline, step.explanation] if step else [reason]
    sentences += [f"The new run {new.diagnosis.job.outcome}: {verdict.summary}"] * has_failed
    is_the_verdicts = has_failed or (culprits and culprits == verdict.culprit_ranks)
    return Comparison(
        schema_version=SCHEMA_VERSION,
        summary=" ".join(filter(None, sentences)),
        step_time_ratio=round(step.ratio, 4) if step else None,
        reason=reason,
        is_beyond_noise=bool(step and step.is_beyond_noise),
        culprit_ranks=culprits,
        culprit_hosts=tuple(sorted(hosts)),
        phases=step.phases if step else (),
        changes=(
            *changes.of_transports(good.profile, new.profile),
            *_new_findings(good.diagnosis, new.diagnosis, culprits),
            *changes.of_machines(good.profile, new.profile),
            *changes.of_versions(good.profile, new.profile),
            *changes.of_messages(good.messages, new.messages),
        ),
        next_steps=verdict.next_steps[:3] if is_the_verdicts else step.next_steps if step else (),
        good=_side(names[0], good.diagnosis, step.good if step else next(iter(good.profile.speeds), None)),
        new=_side(names[1], new.diagnosis, step.new if step else next(iter(new.profile.speeds), None)),
    )


def _new_findings(good: Diagnosis, new: Diagnosis, culprits: tuple[int, ...]) -> list[Change]:
    """Such as a throttled GPU, unless the summary tells it."""
    known = {(finding.cause, finding.kind, finding.ranks) for finding in good.findings}
    is_told = new.job.outcome in ("failed", "hung")
    return [
        Change("new-finding", each.summary, each.evidence[:2])
        for each in new.findings
        if each.role == "contributing" or (each.role == "root-cause" and not is_told)
        if each.cause and (each.cause, each.kind, each.ranks) not in known and each.kind not in _TOLD_OTHERWISE
        if not (each.cause == "straggler" and each.ranks and each.ranks == culprits)
    ]


def _side(name: str, diagnosis: Diagnosis, speed: Speed | None) -> Side:
    measured = (speed.pace.source, speed.pace.steps, round(speed.mean_ms, 3)) if speed else (None, None, None)
    return Side(name, diagnosis.verdict.cause, diagnosis.job.outcome, diagnosis.job.world_size, *measured)
