"""The loss or the gradients turned NaN and stayed so, or the loss scale collapsed. Few scripts stop for that."""

from collections.abc import Iterator

from msgspec.structs import replace

from stallscope.analyzer.blame.confidence import Support
from stallscope.analyzer.evidence import instability
from stallscope.analyzer.evidence.instability import Instability
from stallscope.analyzer.evidence.model import Strength
from stallscope.analyzer.records.locations import Cited, Location
from stallscope.analyzer.records.sampled_lines import marks_in
from stallscope.analyzer.rules.claims import Case, Claim

_NAMES = {"loss": "loss", "grad_norm": "gradient norm", "loss_scale": "loss scale"}
_SAVED = "the last checkpoint seen before it"
_FIND_THE_SOURCE = (
    "Check the batches around that step, and find the first operation that gives a NaN with "
    "`torch.autograd.set_detect_anomaly(True)` or a similar check. If the job uses fp16, try bf16."
)


def find(case: Case) -> Iterator[Claim]:
    lead = f"The job {'ran to its end' if case.finish else 'continued'}, but its"
    if found := instability.find(case.facts.metrics, case.facts.progress):
        saved = case.facts.metrics.checkpoint_before(found.first.location)
        yield Claim(
            "numerical",
            "loss-scale" if found.figure == "loss_scale" else "nan",
            f"{lead} {_what_happened(found)}" + (" A checkpoint was saved before that." if saved else ""),
            tuple(_evidence(found, saved)),
            advice=tuple(_advice(found, saved)),
            general_advice=(),
            support=Support(Strength.SUGGESTED if found.has_a_loss else Strength.INFERRED),
        )
    elif last := _last_loss_if_lost(case):
        summary, evidence = f"{lead} last loss is NaN or infinite.", (Cited(last, "the last loss"),)
        yield Claim("numerical", "nan", summary, evidence, support=Support(Strength.INFERRED))


def with_checkpoint(claim: Claim, case: Case) -> Claim:
    """The claim, with the last checkpoint before the first NaN if it is of an error about one."""
    if claim.cause != "numerical" or not claim.evidence:
        return claim
    found = instability.find(case.facts.metrics, case.facts.progress)
    saved = case.facts.metrics.checkpoint_before((found.first if found else claim.evidence[0]).location)
    if saved is None:
        return claim
    return replace(claim, evidence=(*claim.evidence[:3], Cited(saved, _SAVED), *claim.evidence[3:]))


def recovered(case: Case) -> Iterator[Claim]:
    """Of the loss alone: gradients overflow now and then under mixed precision."""
    if passing := instability.passing_nan(case.facts.metrics):
        bad, good = passing
        summary = f"The loss was NaN or infinite at {bad.when}, and finite again at {good.when}."
        evidence = (Cited(bad.location), Cited(good.location, "finite again"))
        yield Claim(None, "nan-recovered", summary, evidence, role="harmless")


def _last_loss_if_lost(case: Case) -> Location | None:
    """On any kind of line, since some have no counter."""
    losses = case.facts.progress.kinds_with("loss").unique(["file", "rank"], keep="last", maintain_order=True)
    if losses.is_empty() or losses["loss"].is_finite().any():
        return None
    mark = marks_in(losses.head(1))[0]
    # Mixed precision overflows in single steps, and recovers.
    return mark.location if case.finish or mark.since != mark.location.line else None


def _what_happened(found: Instability) -> str:
    if found.figure == "loss_scale" and found.good:
        when = "" if found.first.step is None else f", and was 1 or less from {found.first.when} on"
        return f"loss scale collapsed from {found.good.value:,.0f} to {found.last.value:g}{when}."
    said = f"{_NAMES[found.figure]} is NaN or infinite from {found.first.when} on"
    if found.good is None:
        said += ". The log shows no finite value before that."
    else:
        said += "." if found.good.when == found.first.when else f". The last finite value is at {found.good.when}."
    if found.exploded:
        said += f" The loss had reached {found.exploded.value:.4g} at {found.exploded.when}."
    return said + (" The loss is finite, but has not fallen since." if found.has_a_loss else "")


def _evidence(found: Instability, saved: Location | None) -> Iterator[Cited]:
    name = _NAMES[found.figure]
    yield Cited(found.first.location, f"the first bad {name}")
    if saved:
        yield Cited(saved, _SAVED)
    if found.good:
        yield Cited(found.good.location, f"the {'highest' if found.figure == 'loss_scale' else 'last finite'} {name}")
    if found.exploded:
        yield Cited(found.exploded.location, "the loss exploded")
    yield Cited(found.last.location, f"the last {name}")


def _advice(found: Instability, saved: Location | None) -> Iterator[str]:
    rate = f" ({found.learning_rate:g} at {found.first.when})" if found.learning_rate else ""
    lower = f"Lower the learning rate{rate}, or warm it up for longer."
    which = (
        "Resume from the last checkpoint before that step"
        if saved
        else "Start again, or resume from an earlier checkpoint"
    )
    resume = f"{which}. Check that its weights are finite, and do not use later checkpoints."
    if found.figure == "loss_scale":
        yield "Train in bf16 where the GPUs have it. Otherwise lower the learning rate, and look for a bad batch."
        yield resume
    elif found.good is None:
        yield "Look for NaN in the inputs, the labels and the initial weights. If the job uses fp16, try bf16."
        yield lower
    elif found.is_early:
        yield from (lower, resume, _FIND_THE_SOURCE)
    else:
        yield from (resume, lower, _FIND_THE_SOURCE) if found.exploded else (resume, _FIND_THE_SOURCE, lower)
