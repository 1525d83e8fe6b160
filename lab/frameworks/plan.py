"""One incident of a framework, chosen by seed."""

import random
from dataclasses import dataclass
from itertools import product

from lab.real.plan import PROGRESS

FRAMEWORKS = ("accelerate", "lightning", "deepspeed", "fsdp2", "spawn", "jax")
CAUSES = {
    "none": "healthy",
    "exception": "rank-crash",
    "sigkill": "killed",
    "main-only-work": "straggler",
    "main-only-collective": "collective-mismatch",
    "fewer-batches": "early-exit",
    "skipped-backward": "collective-mismatch",
    "dead-worker": "killed",
    "bad-checkpoint": "rank-crash",
    "absent-host": "straggler",
}
_LEFT_OUT = {("jax", "dead-worker")}  # JAX has no loader of its own
# Seeds go round the pairs, in a mixed order so that a short run is a fair sample.
PAIRS = sorted(set(product(FRAMEWORKS, CAUSES)) - _LEFT_OUT, key=lambda pair: random.Random(str(pair)).random())


@dataclass(frozen=True)
class Plan:
    framework: str
    fault: str
    size: int
    rank: int  # of an absent host, the first: it and all after it never start
    step: int
    tags: bool  # only torchrun and Accelerate can add them
    all_print: bool
    progress: str

    @classmethod
    def of(cls, seed: int) -> "Plan":
        lap, place = divmod(seed, len(PAIRS))
        framework, fault = PAIRS[place]
        rng = random.Random(f"{framework} {fault} {lap}")
        size = rng.choice([2, 2, 3, 3, 4])
        rank = 0 if fault.startswith("main-only") else rng.randrange(size)
        if fault == "absent-host":  # the second of two equal hosts
            size = rng.choice([2, 4])
            rank = size // 2
        tags = rng.random() < 0.5 and framework in ("accelerate", "fsdp2")
        return cls(framework, fault, size, rank, rng.randrange(3, 16), tags, rng.random() < 0.5, rng.choice(PROGRESS))

    @property
    def hosts(self) -> int:
        return 2 if self.fault == "absent-host" else 1

    @property
    def started(self) -> int:
        return self.size // self.hosts

    @property
    def culprits(self) -> list[int]:
        if self.fault == "absent-host":
            return list(range(self.rank, self.size))
        return [] if self.fault == "none" else [self.rank]
