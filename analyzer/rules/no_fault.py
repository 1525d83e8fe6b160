"""No rule found a cause. The job is healthy only if it was seen to finish; otherwise say what would settle it."""

from collections.abc import Iterator

import polars as pl

from stallscope.analyzer import wording
from stallscope.analyzer.facts.hang import Hang
from stallscope.analyzer.facts.job import Job
from stallscope.analyzer.printed.places import Place
from stallscope.analyzer.rules import advice
from stallscope.analyzer.rules.claims import Cited, Claim, cite

_TIMELINE = (
    "Rerun with HOROVOD_TIMELINE=timeline.json HOROVOD_TIMELINE_MARK_CYCLES=1: with Gloo, Horovod 0.25 and later "
    "print no stall warning."
)
_ALL_OUTPUT = (
    "Give the whole output of every rank, with tags (`horovodrun --output-filename DIR`, or `mpirun --tag-output`)."
)
_ALL_TORCH_OUTPUT = "Give the whole output of every node, or each rank's own (`torchrun --log-dir DIR --tee 3`)."


def find(job: Job) -> Iterator[Claim]:
    if job.finish:
        ended = "exited with code 0" if job.exit_code == 0 else "ran to its end"
        summary = f"The job {ended}, and nothing in the input shows a failure."
        is_sure = job.on("success") or job.exit_code == 0 or (_is_borne_out(job) and not job.victims)
        yield Claim("healthy", "completed", summary, cite([job.finish]), "high" if is_sure else "medium")
    elif teardown := _all_left_nccl(job):
        yield Claim("healthy", "completed", "Every rank closed NCCL in good order, with no error.", (Cited(teardown),))
    else:
        kind, summary, evidence, steps = _what_is_missing(job)
        yield Claim("inconclusive", kind, summary + _ruled_out(job), evidence, "low", advice=steps)


def _is_borne_out(job: Job) -> bool:
    """By more than a script's own print: a library's record of the end, NCCL's teardown, or a timeline at rest."""
    is_at_rest = job.timeline is not None and job.measured is not None and not job.timeline.open_spans
    return any(event.message.sure for event in job.on("finished")) or bool(_all_left_nccl(job)) or is_at_rest


def _all_left_nccl(job: Job) -> Place | None:
    rows = job.world_communicator.filter(pl.col("state") == "destroyed")
    if job.has_failed or job.victims or rows.is_empty() or frozenset(rows["comm_rank"]) != job.ranks:
        return None
    return Place.of(rows.row(-1, named=True))


def _what_is_missing(job: Job) -> tuple[str, str, tuple[Cited, ...], tuple[str, ...]]:
    if span := job.stuck_transfer:
        summary = (
            f"All ranks agreed on {wording.name_tensors([span.tensor])}, and its transfer never ended: no rank is "
            "missing, and the hang is in the network or on a GPU."
        )
        return "transfer-hung", summary, (Cited(span.place, "never ends"),), (advice.NCCL_DEBUG,)
    if job.hang and job.hang.source == "calls":
        return _timed_out(job, job.hang)
    all_output = _ALL_TORCH_OUTPUT if job.is_pytorch else _ALL_OUTPUT
    tracing = advice.FLIGHT_RECORDER if job.is_pytorch else _TIMELINE
    if job.dumps and not job.victims and not job.has_failed:
        summary = "The Flight Recorder dumps show no rank behind the others, and no calls that differ."
        return "nothing-found", summary, (), (all_output, advice.dump_stacks(job, frozenset()))
    if job.hang:
        summary = "Horovod reported a stall, but the warning's list of ranks is missing or garbled."
        return "no-rank-list", summary, (Cited(job.hang.start),), ("Give the whole log: the ranks follow the header.",)
    if job.victims:
        silent = job.ranks - job.victim_ranks if job.victim_ranks else frozenset()
        hint = f" Nothing of the kind came from {wording.name_ranks(silent)}." if silent else ""
        summary = f"Only victims speak. {job.victims[0].message.meaning}{hint}"
        own = tuple(dict.fromkeys(event.message.advice for event in job.victims if event.message.advice))
        return (
            "only-victims",
            summary,
            cite(job.victims),
            (
                all_output,
                *own,
            ),
        )
    if job.has_failed:
        ended = [e.event for e in job.exits] or job.on("job-failed", "ci-failed")
        return (
            "no-message",
            f"The job failed{f' with exit code {job.exit_code}' * bool(job.exit_code)}, and the input holds no error "
            "that says why.",
            cite(ended),
            (all_output,),
        )
    stacks = advice.dump_stacks(job, frozenset())
    if job.timeline and job.timeline.open_spans:
        span = job.timeline.open_spans[0]
        summary = (
            "The timeline ends in the middle of a collective, as it does both when a job hangs and when a healthy "
            "one is cut off."
        )
        return "just-stops", summary, (Cited(span.place, "still open"),), (tracing, stacks)
    if latest := job.progress.latest:
        summary = (
            "The log stops with no error and no sign that the job finished. It may be running, hung, or cut short."
        )
        return (
            "just-stops",
            summary,
            (Cited(latest.place, "the last progress"),),
            (
                stacks,
                tracing,
            ),
        )
    summary = "The input shows neither a failure nor the end of a job."
    return (
        "nothing-found",
        summary,
        (),
        (
            all_output,
            advice.NCCL_DEBUG,
        ),
    )


def _timed_out(job: Job, hang: Hang) -> tuple[str, str, tuple[Cited, ...], tuple[str, ...]]:
    steps = (_ALL_TORCH_OUTPUT, *[advice.FLIGHT_RECORDER] * (not job.dumps), advice.NCCL_DEBUG)
    evidence, standoff = (Cited(hang.start, "a rank that waited"),), hang.standoff
    if standoff is None:
        return (
            "only-victims",
            "A collective timed out in a subgroup, and the lines give no global rank.",
            evidence,
            steps,
        )
    waited = (
        f"{wording.capitalized(wording.name_ranks(standoff.waiting))} waited in {wording.some_of(standoff.tensors)}."
    )
    if silent := job.ranks - standoff.waiting:
        why = (
            "Ray merged lines"
            if job.lines_are_merged
            else "their output may be missing, or they may have been stopped first"
        )
        return (
            "only-victims",
            f"{waited} No timeout came from {wording.name_ranks(silent)}, but {why}.",
            evidence,
            steps,
        )
    if len(standoff.waits) > 1:
        return "transfer-hung", f"{waited} Such calls let ranks run ahead, so this shows no mismatch.", evidence, steps
    if job.world_size is None:
        return "only-victims", f"{waited} The input does not say whether the job has more ranks.", evidence, steps
    return "transfer-hung", f"{waited} No rank is missing, so the hang is in the network or on a GPU.", evidence, steps


def _ruled_out(job: Job) -> str:
    absent = []
    if job.progress.last_words and (job.progress.recent or job.has_failed or job.victims):
        seen = {
            "a stall warning": job.warnings.all or job.is_pytorch,
            "an out-of-memory error": any(event.message.cause in ("gpu-oom", "host-oom") for event in job.events),
            "a rank's own exception": job.on("exception") and not job.victims,
        }
        absent += [what for what, is_there in seen.items() if not is_there]
    if job.gpus.all and not job.run.has("gpu_alerts"):
        absent.append("a GPU fault in nvidia-smi")
    return f" Not in the input: {', '.join(absent)}." if absent else ""
