"""What the GPUs were doing. A rank that waits in NCCL spins at 100%, so the idle one is the better suspect."""

from collections.abc import Iterator

from stallscope.analyzer import wording
from stallscope.analyzer.facts.job import Job
from stallscope.analyzer.rules import advice
from stallscope.analyzer.rules.claims import Cited, Claim

_SPINNING = 95
_FEWEST_SPINNING = 2


def find(job: Job) -> Iterator[Claim]:
    in_use = [gpu for gpu in job.gpus.in_use if gpu.utilization is not None]
    idle = [gpu for gpu in in_use if gpu.utilization == 0]
    spinning = [gpu for gpu in in_use if (gpu.utilization or 0) >= _SPINNING]
    if job.finish:
        return
    if len(idle) == 1 and len(spinning) == len(in_use) - 1 >= _FEWEST_SPINNING:
        gpu = idle[0]
        user = f", used by {wording.name_ranks(gpu.ranks)}," if gpu.ranks else ""
        yield Claim(
            cause="straggler",
            kind="idle-gpu",
            summary=(
                f"{gpu.label}{user} is idle while the other {len(spinning)} spin at 100%, as GPUs do that wait in a "
                "collective."
            ),
            evidence=(Cited(gpu.place, "idle"), Cited(spinning[0].place, "spinning")),
            confidence="low",  # one snapshot of a running job can look the same
            ranks=frozenset(gpu.ranks),
            hosts=(gpu.host,) if gpu.host else (),
            gpus=(gpu.id,),
            advice=("Take a second snapshot, to see that it stays so.", advice.dump_stacks(job, frozenset(gpu.ranks))),
            role="contributing" if job.has_failed and not job.stop else "root-cause",
            otherwise="contributing",
            action="collect",
            usual_advice=False,
        )
    elif len(idle) == len(in_use) > 1:
        summary = f"All {len(idle)} GPUs in use are idle: the ranks wait on the CPU side, and not inside NCCL."
        yield Claim(None, "all-gpus-idle", summary, (Cited(idle[0].place),), role="contributing")
    full = [gpu for gpu in job.gpus.all if gpu.is_full and gpu.ranks & job.suspects]
    # TensorFlow and JAX fill every GPU at start, so it tells only if others have room.
    if full and any(not gpu.is_full for gpu in job.gpus.in_use):
        ranks = frozenset(full[0].ranks)
        summary = f"{full[0].label}, under the missing {wording.name_ranks(ranks)}, is nearly full, and others are not."
        yield Claim("gpu-oom", "nearly-full", summary, (Cited(full[0].place),), ranks=ranks, role="contributing")
