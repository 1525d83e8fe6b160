"""Some ranks never arrive, while the others wait in the same collective."""

from collections.abc import Iterator

from stallscope.analyzer import wording
from stallscope.analyzer.blame.standoff import Standoff
from stallscope.analyzer.facts.hang import SIDE_WORK, Hang, side_work
from stallscope.analyzer.facts.job import Job
from stallscope.analyzer.printed.events import printers
from stallscope.analyzer.result import Confidence
from stallscope.analyzer.rules import advice, odd_stack
from stallscope.analyzer.rules.claims import Cited, Claim, cite, last_progress
from stallscope.analyzer.rules.divergence import SYNC_BATCH_NORM, is_lone_call
from stallscope.analyzer.stacks.horovod.tensor_names import families

RANK_0_WORK = (
    "Work on one rank alone is harmless if the stall clears. Evaluate on all ranks and average the metrics, "
    "or put a barrier after the work."
)
_NEVER_CLEARS = (
    "If it never clears after an evaluation, ranks may have left the training loop at different steps: replace "
    "train_and_evaluate with a train/evaluate loop."
)
_SLOW_START = (
    "A rank that restores a checkpoint or prepares data may only be slow to start: wait, and see whether it clears.",
    "If rank 0 found a checkpoint at max_steps it skips training: broadcast the restored step, and decide together.",
)
_BLOCKED_ON_CPU = "Suggested: run with synthetic data, to rule out the input pipeline and network storage."


def find(job: Job) -> Iterator[Claim]:
    hang = job.hang
    if hang is None:
        return
    standoff = hang.standoff
    if hang.source == "calls" and not (standoff and standoff.absent):
        return
    if standoff is None and hang.from_warnings:
        return  # with no list of ranks, a late rank and a mismatch look alike
    if standoff is None or not (standoff.absent or standoff.sides):
        yield _unnamed(job, hang)
    elif standoff.absent and not is_lone_call(standoff):
        yield _named(job, hang, standoff)


def _unnamed(job: Job, hang: Hang) -> Claim:
    if hang.standoff and hang.standoff.doubtful:
        why = (
            f"No tick came from {wording.name_ranks(hang.standoff.absent)}, but the timeline's last event is lost, so "
            "one of them was waiting too."
        )
        step = "Rerun with HOROVOD_TIMELINE_MARK_CYCLES=1, which pushes the last tick out to the file."
    elif hang.standoff:
        why, step = (
            "The missing ranks are above those listed, and the job's size is not in the input.",
            advice.NCCL_DEBUG,
        )
    else:
        why, step = "The response cache hides which.", "Rerun with HOROVOD_CACHE_CAPACITY=0, which names the rank."
    return Claim(
        cause="straggler",
        kind="unnamed",
        summary=f"Some ranks waited{_for(hang)} for others that never came. {why}",
        evidence=(Cited(hang.start),),
        confidence="low",
        advice=(step, advice.dump_stacks(job, frozenset())),
        action="collect",
        usual_advice=False,
        is_hang=True,
    )


def _for(hang: Hang) -> str:
    return f" at least {wording.duration(hang.seconds)}" if hang.seconds else ""


def _named(job: Job, hang: Hang, standoff: Standoff) -> Claim:
    work = side_work(job.on(*SIDE_WORK), job.progress, standoff.absent, hang.start)
    ranks = standoff.absent - standoff.doubtful or printers([work] if work else [])
    if not ranks:
        return _unnamed(job, hang)
    kinds = families(standoff.tensors)
    evidence = tuple(
        Cited(wait.place, f"not submitted by {wording.name_ranks(standoff.missing_from(wait) & ranks or ranks)}")
        for wait in standoff.waits[:1]
    )
    kind, doing, steps = "stuck", "", [advice.dump_stacks(job, ranks)]
    rank_0_work = [RANK_0_WORK] if job.is_pytorch else [RANK_0_WORK, _NEVER_CLEARS]
    stacks = job.odd_stacks
    is_shown_by_stacks = stacks is not None and stacks.ranks == ranks
    if stacks and (stacks.ranks <= ranks if stacks.ranks else len(stacks.odd) == len(ranks)):
        where, shown, own_steps = odd_stack.described(stacks)
        kind, steps = stacks.odd[0].activity or kind, list(own_steps)
        doing = f" {'It' if stacks.ranks else 'The one process whose stack differs'} was {where}."
        evidence += shown[:1]
    elif standoff.lagging:
        kind = "gpu-stalled"
        doing = (
            f" On {wording.name_ranks(standoff.lagging)}, the GPU never finished a collective that the peers finished."
        )
        steps.insert(0, "Look for a CUDA error in that rank's log, and for an Xid in `dmesg -T` on its host.")
    elif work:
        kind, doing = work.topic or kind, f" It had begun {'an' if work.topic == 'evaluation' else 'a'} {work.topic}."
        evidence += cite([work], "announced after its last step")
        steps += rank_0_work
    elif kinds == {"broadcast"} and hang.source != "calls" and not job.progress.began_before(hang.start):
        kind, doing = "slow-start", " This is the first broadcast, so it never got through start-up."
        steps += _SLOW_START if 0 in ranks else _SLOW_START[:1]
        steps.append(f"Suggested, in Docker: {advice.NAME_INTERFACES} Also compare parameter names across ranks.")
    elif ranks == {0}:
        doing = " Rank 0 alone is often evaluating or saving a checkpoint."
        steps += rank_0_work
    else:
        evidence += last_progress(job.progress, ranks)
        steps.append(advice.even_out_batches(job))
    if any("sync_batch_norm" in name for name in standoff.tensors):
        steps[1:1] = [SYNC_BATCH_NORM, "Suggested: at start-up, wait, since rank 0 may only be slow to start."]
    in_use = [gpu for gpu in job.gpus.in_use if gpu.utilization is not None]
    if in_use and not any(gpu.utilization for gpu in in_use):
        doing += f" All {len(in_use)} GPUs were idle, so it is blocked on the CPU side."
        evidence += (Cited(in_use[0].place, "idle, like every GPU in use"),)
        steps.insert(1, _BLOCKED_ON_CPU)
    evidence += cite(job.on("event-loop")[:1], "also seen in an unresolved hang of this kind")
    confidence = "high" if is_shown_by_stacks and not standoff.doubtful else _confidence(job, hang, standoff)
    if job.dumps and (unseen := ranks - set(job.dumps.files)):
        doing += f" There is no dump of {wording.name_ranks(unseen)}, as when a rank is dead or frozen."
    elif job.dumps and (unseen := job.ranks - set(job.dumps.files)):
        doing += f" Nothing is known of {wording.name_ranks(unseen)}, with no dump that could be read."
    # The timeline holds only the sets that rank 0 is in.
    if len(ranks) > 1 and not hang.from_warnings and job.timeline and job.timeline.has_process_sets:
        confidence, doing = "low", f"{doing} The job uses process sets, so some of them may only be waiting in another."
    direct = [wait for wait in standoff.waits if standoff.missing_from(wait) & ranks] or list(standoff.waits)
    waiting = frozenset().union(*(wait.ready for wait in direct))
    others = wording.name_ranks(waiting) if job.world_size else "the other ranks"
    tensor = wording.name_tensors([wait.tensor.partition(" (")[0] if wait.call else wait.tensor for wait in direct])
    if further := standoff.waiting - waiting:
        doing = f" In other groups, {wording.name_ranks(further)} waited too.{doing}"
    return Claim(
        cause="straggler",
        kind=kind,
        summary=(
            f"{wording.capitalized(job.describe(ranks))} "
            f"{'held up' if standoff.lagging else 'never reached'} {tensor}, where {others} "
            f"waited{_for(hang)}.{doing}"
        ),
        evidence=evidence,
        confidence=confidence,
        ranks=ranks,
        otherwise="consequence",
        action="collect" if kind == "gpu-stalled" else None,
        advice=(*steps, *advice.end_hangs_sooner(job)),
        usual_advice=False,
        is_hang=True,
    )


def _confidence(job: Job, hang: Hang, standoff: Standoff) -> Confidence:
    # The first warning of a mismatch can show one side only, but gradients are cached, so theirs is the later one.
    may_be_warm_up = standoff.is_whole and not job.progress.began_before(hang.start)
    is_of_gradients = standoff.is_stated and families(standoff.tensors) == {"gradient"}
    is_settled = hang.is_lasting or (is_of_gradients and not may_be_warm_up)
    is_clear = (standoff.is_whole or standoff.is_stated) and not standoff.doubtful and not standoff.lagging
    is_minority = len(standoff.absent) * (1 if standoff.is_whole else 2) <= len(standoff.waiting)
    # Every rank has gradients, so one that lacks them for long is at fault however small the job may be.
    if is_settled and is_clear and (is_minority or (hang.is_lasting and is_of_gradients and len(standoff.absent) == 1)):
        return "high"
    is_cut = hang.source == "timeline" and not standoff.is_whole
    is_doubtful = len(standoff.absent) > max(1, len(standoff.waiting)) or is_cut
    return "low" if is_doubtful else "medium"
