"""Advice for Horovod jobs. A step that maintainers or users proposed, and did not see work, says that it may help."""

from collections.abc import Iterator

from stallscope.analyzer.evidence.model import Subject
from stallscope.analyzer.records.output import Output
from stallscope.parsers.lines.signs import has

_INTERFACES = (
    "Name the interface for both NCCL and MPI, leaving out docker0 and lo: "
    "`-x NCCL_SOCKET_IFNAME=^docker0,lo -mca btl_tcp_if_exclude docker0,lo`."
)
_JOIN = "If ranks have different numbers of batches, make them equal, or call hvd.join()."
_NO_CACHE = "Rerun with HOROVOD_CACHE_CAPACITY=0, and the timeline will name the rank."
_NEVER_CLEARS = (
    "If you use train_and_evaluate and the stall never ends, replace it with your own train/evaluate loop. "
    "The ranks may leave training at different steps."
)
_SAY_HOW_TO_BUILD = ("installation.horovod-build", "installation.horovod-extension", "horovod.built-without")
_BY_KIND = {
    "evaluation": (_NEVER_CLEARS,),
    "hidden-by-cache": (_NO_CACHE,),
    "lone-call": (_JOIN,),
    "broadcast-against-gradients": (
        "Broadcast the variables once, on all ranks, and never under `if hvd.rank() == 0`.",
        "If you use tf.estimator.train_and_evaluate, call train() and evaluate() in your own loop instead, since it "
        "switches by time, at a different step on each rank. This resets the dataset iterator, and needs "
        "Horovod 0.12.0.",
        "With train_and_evaluate, throttle_secs=0 and step-based checkpoints may also help (not confirmed).",
    ),
    **dict.fromkeys(["interface", "other-interface", "unreachable", "nccl-init"], (_INTERFACES,)),
}
_BY_CAUSE = {
    "early-exit": (_JOIN,),
    "gpu-binding": ("Pin each process to GPU hvd.local_rank() right after hvd.init(), before anything uses a device.",),
    "version-mismatch": (
        "Compare `horovodrun --check-build` across the hosts. After an upgrade, build Horovod again: `pip install "
        "--no-cache-dir --force-reinstall horovod`.",
    ),
}


def advise(subject: Subject, output: Output) -> Iterator[str]:
    if not _is_used(output):
        return
    names = [name for call in subject.calls for name in (call.name, call.same_as) if name]
    if any("sync_batch_norm" in name for name in names):
        yield "Sync batch norm is a collective: check that no rank runs the layer alone, as in an evaluation on rank 0."
        yield "If the job is still starting, it may help to wait: rank 0 may only be slow to start."
    if subject.kind == "renamed":
        yield from _for_two_names(
            [name for call in subject.calls if call.same_as for name in (call.name, call.same_as)]
        )
    if subject.kind == "different-gradients" and _is_before_0_16_2(output):
        yield "Upgrade Horovod to 0.18.2 or later first. That has fixed this kind of stall on 0.16."
    yield from _BY_KIND.get(subject.kind, ())
    if not output.events.about(*_SAY_HOW_TO_BUILD):
        yield from _BY_CAUSE.get(subject.cause, ())
    if subject.cause == "straggler" and subject.kind not in ("recovered", "hidden-by-cache") and subject.calls:
        yield from _for_an_absent_rank(subject, output)
    if subject.kind == "unnamed" and output.timeline:
        has_ticks = any(span.ready for span in output.timeline.negotiations)
        yield (
            "Rerun with HOROVOD_TIMELINE_MARK_CYCLES=1, so that the last events reach the timeline."
            if has_ticks
            else _NO_CACHE
        )
    if subject.lacks_output:
        yield (
            "Add every rank's output to the input, with rank prefixes (`horovodrun --output-filename DIR`, or "
            "`mpirun --tag-output`)."
        )
    if subject.kind == "just-stops" and output.timeline is None:
        yield (
            "Rerun with HOROVOD_TIMELINE=timeline.json HOROVOD_TIMELINE_MARK_CYCLES=1: with Gloo, Horovod 0.25 and "
            "later print no stall warning."
        )


def _is_used(output: Output) -> bool:
    own = (e.message for e in output.events.all if e.message.id.startswith("horovod."))  # one of these is MPI's
    if output.timeline or not output.tables["waits"].is_empty() or any("Horovod" in m.printed_by for m in own):
        return True
    return any(output.tables[name].select(has("horovod").any()).item() for name in ("events", "activity"))


def _is_before_0_16_2(output: Output) -> bool:
    """Its warnings went by tensor, and the check's times were fixed."""
    listed = output.tables["waits"].drop_nulls("listed")
    return not listed.is_empty() and not listed["by_rank"].any()


def _for_an_absent_rank(subject: Subject, output: Output) -> Iterator[str]:
    if subject.calls[0].op == "init":
        yield "Call hvd.init() before slow start-up work, or raise HOROVOD_GLOO_TIMEOUT_SECONDS."
    elif subject.kind == "slow-start":
        if 0 in subject.ranks:
            yield (
                "Broadcast the restored step to all ranks. If only rank 0 finds a checkpoint at max_steps, it "
                "skips training."
            )
        yield f"In Docker, this may help: {_INTERFACES} Also compare parameter names across ranks."
    elif subject.kind == "stuck":
        yield _NEVER_CLEARS if subject.ranks == {0} else _JOIN
    warnings = output.tables["waits"]
    if warnings.is_empty() or warnings["shutdown"].any():
        return
    if _is_before_0_16_2(output):
        yield "Upgrade Horovod: before 0.16.2 it cannot end a stalled job by itself."
    else:
        yield "Set HOROVOD_STALL_SHUTDOWN_TIME_SECONDS=600, so that a stalled job ends and frees its GPUs."


def _for_two_names(pair: list[str]) -> Iterator[str]:
    if any("noname" in name for name in pair):
        yield (
            "Look for an extra unnamed operation on one rank. Each process numbers them, so it shifts all later names."
        )
    elif any(".sz_" in name or "broadcast_object_fn" in name for name in pair):
        yield "Upgrade Horovod past 0.20.0. These names come from its own elastic state sync."
    elif all(name.endswith(".sz") for name in pair):
        yield "broadcast_object names its tensor after the object's type, and None has its own: pass name= everywhere."
    elif any("module." in name for name in pair):
        yield "Wrap the model in the same way on every rank: DataParallel puts `module.` before each name."
