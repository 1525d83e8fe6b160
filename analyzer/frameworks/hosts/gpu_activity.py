"""What the GPUs were doing. A rank that waits in NCCL spins at 100%, so the idle one is the better suspect."""

from stallscope.analyzer import wording
from stallscope.analyzer.evidence.model import Anomaly, Observation, Reported, Strength
from stallscope.analyzer.evidence.spinning import BUSY_GPU_PERCENT
from stallscope.analyzer.identity.roster import Roster
from stallscope.analyzer.records.locations import Cited

_FEWEST_SPINNING = 2


def read(roster: Roster, reported: Reported) -> None:
    in_use = [gpu for gpu in roster.gpus.in_use if gpu.utilization is not None]
    idle = [gpu for gpu in in_use if gpu.utilization == 0]
    spinning = [gpu for gpu in in_use if (gpu.utilization or 0) >= BUSY_GPU_PERCENT]
    if len(idle) == 1 and len(spinning) == len(in_use) - 1 >= _FEWEST_SPINNING:
        gpu = idle[0]
        observation = Observation(
            "idle-gpu",
            frozenset(gpu.ranks),
            f"had an idle GPU, while the other {len(spinning)} showed 100%, which is normal while waiting in "
            f"a collective",
            (Cited(gpu.location, "idle"), Cited(spinning[0].location, "spinning")),
            Strength.SUGGESTED,  # one snapshot of a running job can look the same
            f"the process on {gpu.label}",
            hosts=(gpu.host,) if gpu.host else (),
            gpus=(gpu.id,),
            advice=("Take a second snapshot, to check that the GPU stays idle.",),
            action="collect",
        )
        reported.observations.append(observation)
    elif idle and len(idle) == len(in_use):
        what = f"All {len(idle)} GPUs in use were idle, so the job was blocked on the CPU side."
        step = "Try synthetic data, to rule out the input pipeline and network storage."
        cited = (Cited(idle[0].location, "idle, like every GPU in use"),)
        reported.anomalies.append(
            Anomaly(None, "all-gpus-idle", what, cited, advice=(step,), effects=("blocks-on-cpu",))
        )
    # TensorFlow and JAX fill every GPU at start, so it tells only if others have room.
    for gpu in roster.gpus.all if any(not gpu.is_full for gpu in roster.gpus.in_use) else ():
        if gpu.is_full and (ranks := frozenset(gpu.ranks)):
            what = (
                f"{gpu.label}, used by the missing {wording.name_ranks(ranks)}, is nearly full. The other GPUs are not."
            )
            cited = (Cited(gpu.location),)
            reported.anomalies.append(Anomaly("gpu-oom", "nearly-full", what, cited, ranks, only_if_absent=True))
