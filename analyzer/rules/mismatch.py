"""Ranks went different ways: in their collectives, in the sizes of one, in a tensor's name, or after a resize."""

from msgspec.structs import replace

from stallscope.analyzer import wording
from stallscope.analyzer.blame.confidence import Support
from stallscope.analyzer.blame.nodes import Divergence
from stallscope.analyzer.evidence.model import Strength
from stallscope.analyzer.evidence.wait_graph import Side, union
from stallscope.analyzer.records.locations import Cited
from stallscope.analyzer.rules.claims import Case, Claim, dump_stacks, name_calls

_DIFFERENT_PATHS = "The ranks waited for each other in different places"


def find(divergence: Divergence, case: Case) -> Claim:
    sides = divergence.sides
    shown = sides[:2] + sides[2:][-1:]
    calls = tuple(call for side in sides for call in side.calls)
    is_one_call = divergence.shown_by == "calls" and len({call.op for call in calls}) == 1
    told = "; ".join(_where(side, is_one_call) for side in shown)
    note = "waited here" if divergence.shown_by == "stacks" else "called this"
    if case.reported.alarms and divergence.shown_by not in ("stacks", "calls"):
        note += "; a number before a colon is a rank that did not"
    claim = Claim(
        cause="collective-mismatch",
        kind="out-of-step"
        if divergence.shown_by == "cycle" and divergence.strength is Strength.INFERRED
        else "different-collectives",
        summary=f"{_DIFFERENT_PATHS}: {told}.",
        evidence=tuple(Cited(side.location, f"{_who(side)} {note}") for side in shown if side.calls),
        ranks=divergence.ranks,
        calls=calls,
    )
    if divergence.shown_by == "calls":
        return _at_one_position(claim, divergence, told, is_one_call)
    if divergence.shown_by == "lone-call":
        return _lone_call(claim, divergence, case)
    if divergence.shown_by == "stacks":
        step = (
            f"Look for a condition on the rank or the data around {calls[0].name}. Either all ranks must make that "
            f"call, or none."
        )
        return replace(claim, general_advice=(step,))
    return _renamed(claim, sides) or _after_a_resize(claim, sides, told, case) or _by_purpose(claim)


def _who(side: Side) -> str:
    return wording.name_ranks(side.ranks) if side.ranks else wording.counted(side.size, "process")


def _where(side: Side, with_sizes: bool) -> str:
    sizes = f" with {side.calls[0].sizes}" if with_sizes and side.calls[0].sizes else ""
    return f"{_who(side)} {'called' if with_sizes else 'waited in'} {name_calls(side.calls)}{sizes}"


def _at_one_position(claim: Claim, divergence: Divergence, told: str, is_one_call: bool) -> Claim:
    # Where a check or a log of calls found it, the kind says which.
    kind = divergence.source if divergence.strength is not Strength.RECORDED else None
    if not is_one_call:
        return replace(claim, kind=kind or claim.kind)
    if divergence.source in ("parameter-count", "parameter-sizes"):
        sizes = "; ".join(f"{_who(side)} with {side.calls[0].sizes}" for side in divergence.sides[:3])
        step = (
            "Print the names and shapes in `model.named_parameters()` on every rank before DDP wraps the model, "
            "and compare."
        )
        summary = f"DDP found that the ranks' models differ: {sizes}."
        evidence = tuple(Cited(each.location) for each in claim.evidence)
        return replace(
            claim,
            cause="shape-mismatch",
            kind=divergence.source,
            summary=summary,
            evidence=evidence,
            general_advice=(step,),
        )
    barrier = " An allreduce of 1 element is often a barrier." * any(call.sizes == "1" for call in claim.calls)
    summary = f"The ranks disagree about the sizes in one call: {told}.{barrier}"
    return replace(claim, cause="shape-mismatch", kind=kind or "different-sizes", summary=summary)


def _lone_call(claim: Claim, divergence: Divergence, case: Case) -> Claim:
    callers, rest = divergence.sides
    summary = (
        f"Only {case.facts.roster.describe(callers.ranks)} called {name_calls(callers.calls)}. Horovod lists "
        f"{wording.name_ranks(rest.ranks)} as missing because they never call it."
    )
    return replace(claim, kind="lone-call", summary=summary, advice=(dump_stacks(case.facts, rest.ranks),))


def _renamed(claim: Claim, sides: tuple[Side, ...]) -> Claim | None:
    if (call := next((call for call in sides[0].calls if call.same_as), None)) is None:
        return None
    ours, theirs = (wording.shortened(name or "", 90) for name in (call.name, call.same_as))
    summary = f"One tensor has two names: {ours} on {_who(sides[0])}, and {theirs} on {_who(sides[-1])}."
    return replace(claim, cause="name-mismatch", kind="renamed", summary=f"{summary} Each side waited for the other.")


def _after_a_resize(claim: Claim, sides: tuple[Side, ...], told: str, case: Case) -> Claim | None:
    if (resize := case.reported.resize) is None:
        return None
    old = min((side.ranks for side in sides), key=min)
    new = union(side.ranks for side in sides) - old
    is_syncing, splits_by_age = any(call.purpose == "state-sync" for call in claim.calls), max(old) < min(new)
    if not ((is_syncing or splits_by_age) if resize.location else (is_syncing and splits_by_age)):
        return None
    added = (
        new if splits_by_age and resize.size_before in (None, min(new)) else frozenset()
    )  # they get the highest ranks
    return replace(
        claim,
        cause="elastic-desync",
        kind="after-resize",
        summary=f"After an elastic resize, {'old and new ' if added else ''}workers are at different points: {told}.",
        evidence=(*([Cited(resize.location, "the resize")] if resize.location else []), *claim.evidence),
        ranks=added,
        support=None if resize.location else Support(Strength.INFERRED),
    )


def _by_purpose(claim: Claim) -> Claim:
    purposes = {call.purpose for call in claim.calls}
    if "gradients" not in purposes:
        return claim
    if any(call.op == "broadcast" for call in claim.calls):
        return replace(claim, kind="broadcast-against-gradients")
    if len(purposes) == 1:
        step = "Check that every rank computes the same gradients: a branch that depends on the data skips some."
        return replace(claim, kind="different-gradients", general_advice=(step,))
    step = "Give all ranks the same number of batches, and skip none. Some ranks were still in a training step."
    return replace(claim, advice=(step,))
