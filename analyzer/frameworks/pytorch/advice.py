"""Next steps for a job that uses torch.distributed."""

import math
from collections.abc import Iterator

import polars as pl

from stallscope.analyzer import commands, wording
from stallscope.analyzer.evidence.model import Subject
from stallscope.analyzer.identity.torchrun import FIRST_FAILURE
from stallscope.analyzer.records.backend import is_without_nccl
from stallscope.analyzer.records.output import Output

_JOIN = "If ranks have different numbers of batches, make them equal, or use DDP's join() context."
_LONG_WORK = ("evaluation", "checkpoint", "data-preparation", "long-phase")
_UNDER_RUN = "Start the job as `stallscope run -- COMMAND`, which saves every rank's stack if it hangs again."
_DUMPS = "`~/.cache/torch/comm_lib_trace_rank_*` or `/tmp/nccl_trace_rank_*`"
_BUILT_ON_IT = ("pytorch", "torchrun", "deepspeed", "megatron", "lightning")
_TIMEOUTS = {  # by the job's tag; a framework comes before those that it is built on
    "verl": "`actor_rollout_ref.nccl_timeout={seconds}`",
    "megatron": "`--distributed-timeout-minutes {minutes}`",
    "torchtitan": "`--comm.train_timeout_seconds {seconds}`",
    "lightning": "`DDPStrategy(timeout={span})`",
    "mmengine": "`env_cfg = dict(dist_cfg=dict(backend='nccl', timeout={seconds}))`",
    "detectron2": "`launch(..., timeout={span})`",
    "llamafactory": "`ddp_timeout: {seconds}`",
    "axolotl": "`ddp_timeout: {seconds}`",
    "transformers": "`--ddp_timeout {seconds}` with the Trainer, or else `init_process_group(timeout={span})`",
    "accelerate": "`Accelerator(kwargs_handlers=[InitProcessGroupKwargs(timeout={span})])`",
    "deepspeed": "`deepspeed.init_distributed(timeout={span})`",
}
_WITHOUT_A_HANG = ("no-message", "nothing-found", "just-stops", "unknown-error", "retrying")
_OF_THE_INTERFACE = ("interface", "other-interface", "unreachable", "nccl-init")


def is_used(output: Output) -> bool:
    events, has_calls = output.events, output.has_dumps or output.has_profiles or not output.tables["calls"].is_empty()
    return bool(has_calls or events.are_from(*_BUILT_ON_IT) or events.about("python.watchdog", FIRST_FAILURE))


def advise(subject: Subject, output: Output) -> Iterator[str]:
    if subject.cause in ("inconclusive", "straggler", "killed"):
        yield from _stale_lock(output)
    if not is_used(output):
        return
    if subject.kind in _LONG_WORK or (subject.kind == "stuck" and subject.ranks == {0} and _timeout_seconds(output)):
        yield f"If the late rank's work is meant to take so long, {_raise_the_timeout(output, subject.context())}."
    is_on_gloo = is_without_nccl(output)
    if subject.kind in _OF_THE_INTERFACE:
        names = "GLOO_SOCKET_IFNAME" if is_on_gloo else "NCCL_SOCKET_IFNAME and GLOO_SOCKET_IFNAME"
        yield f"Name the interface that connects the hosts, in {names}."
    if subject.kind in ("stuck", "finished-first", "silent"):
        yield _JOIN
    if subject.cause == "collective-mismatch" and output.run.has("stacks") and not output.run.has("sources"):
        yield (
            "Run stallscope again with `--source DIR` (your code), to see the line where the ranks take "
            "different paths."
        )
    if subject.cause == "early-exit":
        yield _JOIN
    if subject.cause == "gpu-binding" and subject.kind != "no-gpu":
        yield (
            "Call `torch.cuda.set_device(local_rank)` in each process, before anything uses a GPU, and keep "
            "--nproc-per-node within the node's GPUs."
        )
    if subject.kind == "only-victims" and _timeout_seconds(output):
        yield (
            "Make every rank run the same collectives: save and evaluate on all ranks, and give them the same number "
            f"of batches. If one rank only does slow work, {_raise_the_timeout(output, subject.context())}."
        )
    if subject.lacks_output:
        yield (
            "Run stallscope on the whole output of every node, or on each rank's own log (`torchrun --log-dir "
            "DIR --tee 3`)."
        )
    if (
        subject.cause == "inconclusive"
        and subject.kind not in _WITHOUT_A_HANG
        and not output.has_dumps
        and not (is_on_gloo and output.events.about("collected"))
    ):
        yield _UNDER_RUN if is_on_gloo else _flight_recorder(output)


def _timeout_seconds(output: Output) -> float | None:
    seconds: float | None = output.tables["calls"].select(pl.col("waited").max()).item()
    return seconds


def _raise_the_timeout(output: Output, context: frozenset[str]) -> str:
    seconds = _timeout_seconds(output) or 0
    hours = max(2, math.ceil(2 * seconds / 3600))
    how = next((how for tag, how in _TIMEOUTS.items() if tag in context), "`init_process_group(timeout={span})`")
    setting = how.format(seconds=3600 * hours, minutes=60 * hours, span=f"timedelta(hours={hours})")
    return f"raise the timeout{f' from {wording.duration(seconds)}' if seconds else ''}: {setting}"


def _stale_lock(output: Output) -> Iterator[str]:
    """A build that was killed leaves its lock, and every later load waits for it with no message and no timeout."""
    events = output.events.about("extension-begun", "extension-loaded")
    if events and (last := events[-1]).is_about("extension-begun") and not output.progress.went_on_after(last.location):
        yield commands.advice(
            "An extension began to load and never finished. Delete the stale lock files (`lock`) under {folder}, "
            "or that whole folder, while no job uses it.",
            folder=last.detail,
        )


def _flight_recorder(output: Output) -> str:
    if written := output.events.about("dump-written"):
        prefix = (written[0].detail or "").rstrip("0123456789")
        step = "The Flight Recorder has written its dumps. Add `{prefix}*` from every host to the input."
        return commands.advice(step, prefix=prefix or None)
    if output.events.about("recorder-on", "pytorch.dump-signal", "pytorch.nccl2-timeout"):
        return f"Add every host's Flight Recorder dumps to the input. They should exist already, as {_DUMPS}."
    return (
        f"Add every host's Flight Recorder dumps to the input; current releases write them at a timeout, as {_DUMPS}. "
        "If there are none, rerun with `TORCH_NCCL_TRACE_BUFFER_SIZE=2000 TORCH_NCCL_DUMP_ON_TIMEOUT=1`."
    )
