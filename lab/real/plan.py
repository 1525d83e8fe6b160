"""One real incident, chosen by seed."""

import random
from dataclasses import dataclass

CAUSES = {
    "none": "healthy",
    "stuck": "straggler",
    "frozen": "straggler",
    "slow": "straggler",
    "exception": "rank-crash",
    "segfault": "rank-crash",
    "sigkill": "killed",
    "terminated": "killed",
    "disk-full": "storage",
    "fewer-batches": "early-exit",
    "extra-collective": "collective-mismatch",
    "other-name": "name-mismatch",
    "other-shape": "shape-mismatch",
}
_ONLY_HOROVOD = ("slow", "other-name")
PROGRESS = ("step {step}/{steps} loss {loss:.3f}", "Epoch 1 [{step}/{steps}] Loss: {loss:.4f}", "iter={step} l={loss}")


@dataclass(frozen=True)
class Plan:
    stack: str
    fault: str
    size: int
    rank: int
    step: int
    tags: bool
    all_print: bool
    progress: str
    keeps_log: bool
    keeps_trace: bool  # the timeline, or Flight Recorder dumps
    is_verbose: bool  # no response cache, or TORCH_DISTRIBUTED_DEBUG=DETAIL

    @classmethod
    def of(cls, seed: int) -> "Plan":
        rng = random.Random(seed)
        stack, size = rng.choice(["horovod", "torchrun"]), rng.choice([2, 3, 3, 4, 4, 5])
        faults = [fault for fault in (*CAUSES, "none", "stuck") if stack == "horovod" or fault not in _ONLY_HOROVOD]
        keeps_trace = rng.random() < 0.5
        return cls(
            stack=stack,
            fault=rng.choice(faults),
            size=size,
            rank=rng.randrange(size),
            step=rng.randrange(3, 16),
            tags=rng.random() < 0.7,
            all_print=rng.random() < 0.5,
            progress=rng.choice(PROGRESS),
            keeps_log=not keeps_trace or rng.random() < 0.8,
            keeps_trace=keeps_trace,
            is_verbose=rng.random() < 0.4,
        )
