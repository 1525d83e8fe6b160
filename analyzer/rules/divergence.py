"""Ranks wait on each other in different tensors, or a few call a collective that the rest never do."""

from collections.abc import Iterator
from dataclasses import replace

from stallscope.analyzer import wording
from stallscope.analyzer.blame.standoff import Side, Standoff
from stallscope.analyzer.facts.job import Job
from stallscope.analyzer.rules import advice
from stallscope.analyzer.rules.claims import Cited, Claim
from stallscope.analyzer.stacks.horovod import tensor_names
from stallscope.analyzer.stacks.horovod.tensor_names import families
from stallscope.analyzer.stacks.pytorch.waits import WORLD
from stallscope.analyzer.wording import name_ranks

_BROADCAST_AGAINST_GRADIENTS = (
    "Broadcast the variables once, on all ranks, and never under `if hvd.rank() == 0`.",
    "With tf.estimator.train_and_evaluate, ranks leave the loop by wall time, at different steps. Alternate "
    "train() and evaluate() in a loop of your own; it resets the dataset iterator each round, and needs Horovod "
    "0.12.0. Suggested but unconfirmed: throttle_secs=0 with step-based checkpoints.",
)
SYNC_BATCH_NORM = (
    "Sync batch norm is a collective: check that no rank runs the layer alone, as in an evaluation on rank 0."
)
_CROWD = 3
_CROWD_PER_CALLER = 7


def find(job: Job) -> Iterator[Claim]:
    standoff = job.hang.standoff if job.hang else None
    if standoff and standoff.sides and job.hang and job.hang.source != "calls":
        yield _renamed(job, standoff) or _elastic(job, standoff) or _different_collectives(job, standoff)
    elif standoff and is_lone_call(standoff):
        yield _lone_call(job, standoff)


def is_lone_call(standoff: Standoff) -> bool:
    """A crowd is not absent all at once. Every rank has gradients, though, so two can well be late for those."""
    if standoff.lagging or any(wait.call and wait.call.group != WORLD for wait in standoff.waits):
        return False  # in a subgroup, one waiting rank is no rarity
    crowd = _CROWD if "gradient" in families(standoff.tensors) or not standoff.is_whole else 2
    if len(standoff.waiting) > 1:  # one fast host among a few slow ones is no rarity
        crowd = _CROWD_PER_CALLER * len(standoff.waiting)
    return bool(standoff.waiting) and len(standoff.absent) - bool(standoff.doubtful) >= crowd


def _waits_in(side: Side) -> str:
    return f"{name_ranks(side.ranks)} waited in {wording.name_tensors(side.tensors)}"


def _base(job: Job, standoff: Standoff) -> Claim:
    assert job.hang is not None
    shown = standoff.sides[:2] + standoff.sides[2:][-1:]
    return Claim(
        cause="collective-mismatch",
        kind="different-collectives",
        summary=wording.capitalized("; ".join(map(_waits_in, shown))) + ".",
        evidence=tuple(
            Cited(side.waits[0].place, f"submitted only by {name_ranks(side.waits[0].ready)}") for side in shown
        ),
        confidence="high"
        if standoff.is_stated or (job.hang.is_lasting and standoff.is_whole)
        else "medium"
        if job.hang.from_warnings or job.hang.is_lasting
        else "low",
        ranks=standoff.odd_ones_out,
        otherwise="consequence",
        is_hang=True,
    )


def _renamed(job: Job, standoff: Standoff) -> Claim | None:
    pair = tensor_names.renamed_pair(standoff.sides[0].tensors, standoff.sides[-1].tensors)
    if pair is None:
        return None
    claim = _base(job, standoff)
    ours, theirs = (wording.shortened(name, 90) for name in pair)
    steps: tuple[str, ...] = ()
    if any("noname" in name for name in pair):
        steps = (
            (
                "Unnamed operations are numbered by a counter in each process, so one extra call on one rank shifts "
                "all later names."
            ),
        )
    elif any(".sz_" in name or "broadcast_object_fn" in name for name in pair) or job.is_elastic:
        steps = ("In elastic state sync these names are Horovod's own: upgrade past 0.20.0.",)
    elif all(name.endswith(".sz") for name in pair):
        steps = (
            (
                "broadcast_object names its tensor after the object's type, and None has its own: pass name= on "
                "every rank."
            ),
        )
    elif any("module." in name for name in pair):
        steps = ("Wrap the model in the same way on every rank: DataParallel puts `module.` before each name.",)
    return replace(
        claim,
        cause="name-mismatch",
        kind="renamed",
        summary=(
            f"One tensor has two names: {ours} on {name_ranks(standoff.sides[0].ranks)}, and {theirs} on "
            f"{name_ranks(standoff.sides[-1].ranks)}. Each side waited for the other."
        ),
        advice=steps,
    )


def _elastic(job: Job, standoff: Standoff) -> Claim | None:
    old = min((side.ranks for side in standoff.sides), key=min)
    new = frozenset().union(*(side.ranks for side in standoff.sides)) - old
    syncing = [name for name in standoff.tensors if tensor_names.is_state_sync(name)]
    was_resized = job.start.reason == "elastic-reset"
    # New workers get the highest ranks.
    splits_by_age = max(old) < min(new)
    is_elastic = job.is_elastic or any("broadcast_object_fn" in name for name in syncing)
    if not ((was_resized and (syncing or splits_by_age)) or (is_elastic and syncing and splits_by_age)):
        return None
    claim = _base(job, standoff)
    before = job.previous.world_size if job.previous else None
    added = new if splits_by_age and before in (None, min(new)) else frozenset()
    resize = (Cited(job.start.cited, "the resize"),) if job.start.cited else ()
    return replace(
        claim,
        cause="elastic-desync",
        kind="after-resize",
        summary=(
            f"After an elastic resize, {'old and new ' if added else ''}workers are at different points. "
            f"{claim.summary}"
        ),
        evidence=resize + claim.evidence,
        confidence=claim.confidence if was_resized else "medium",
        ranks=added,
    )


def _different_collectives(job: Job, standoff: Standoff) -> Claim:
    claim = _base(job, standoff)
    kinds = families(standoff.tensors)
    steps: tuple[str, ...] = ()
    if any("sync_batch_norm" in name for name in standoff.tensors):
        steps = (SYNC_BATCH_NORM,)
    elif {"broadcast", "gradient"} <= kinds:
        claim, steps = replace(claim, kind="broadcast-against-gradients"), _BROADCAST_AGAINST_GRADIENTS
    elif kinds == {"gradient"}:
        claim = replace(claim, kind="different-gradients", confidence="medium")
        steps = ("Check that every rank computes the same gradients: a branch that depends on the data skips some.",)
        if job.warnings.is_before_0_16_2:
            steps = ("On Horovod 0.16 this pattern ended with an upgrade to 0.18.2; upgrade first.", *steps)
    elif "gradient" in kinds:
        steps = ("Some ranks are still in a training step: give all ranks the same number of batches, and skip none.",)
    return replace(claim, summary=f"The ranks took different paths and block each other. {claim.summary}", advice=steps)


def _lone_call(job: Job, standoff: Standoff) -> Claim:
    callers, kinds = standoff.waiting, families(standoff.tensors)
    steps: tuple[str, ...] = ()
    if any("sync_batch_norm" in name for name in standoff.tensors):
        steps = (SYNC_BATCH_NORM,)
    elif "gradient" in kinds:
        steps = (advice.even_out_batches(job),)
    return Claim(
        cause="collective-mismatch",
        kind="lone-call",
        summary=(
            f"Only {job.describe(callers)} submitted {wording.name_tensors(standoff.tensors)}; "
            f"{name_ranks(standoff.absent)} are listed as missing because they never call it."
        ),
        evidence=(Cited(standoff.waits[0].place, f"submitted only by {name_ranks(callers)}"),),
        ranks=callers,
        advice=(*steps, advice.dump_stacks(job, standoff.absent)),
        is_hang=True,
    )
