"""One job, chosen by seed. Even seeds hang, and odd ones are healthy."""

import random
from dataclasses import dataclass

from lab.real.plan import PROGRESS

FRAMEWORKS = ("torchrun", "horovod", "accelerate", "lightning", "spawn")
HANGS = ("sleep", "lock", "queue", "socket", "child", "frozen", "lone-collective")
PAUSES = ("slow-start", "compilation", "evaluation", "evaluation-on-one", "checkpoint")


@dataclass(frozen=True)
class Plan:
    framework: str
    event: str
    hosts: int
    size: int
    rank: int
    step: int
    seconds: int  # of a healthy pause
    progress: str

    @classmethod
    def of(cls, seed: int) -> "Plan":
        rng = random.Random(f"live {seed}")
        framework, event = FRAMEWORKS[seed // 2 % len(FRAMEWORKS)], rng.choice(PAUSES if seed % 2 else HANGS)
        hosts = 2 if framework not in ("horovod", "spawn") and rng.random() < 0.4 else 1
        size = rng.choice([2, 2, 3] if hosts == 1 else [2, 2, 4])
        if event == "lone-collective":  # of two ranks, neither is the odd one
            size = 2 + hosts
        rank = rng.randrange(size) if event in HANGS else 0
        return cls(
            framework, event, hosts, size, rank, rng.randrange(10, 16), rng.randrange(50, 66), rng.choice(PROGRESS)
        )

    @property
    def hangs(self) -> bool:
        return self.event in HANGS
