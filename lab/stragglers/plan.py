"""One profiled job, chosen by seed. It needs only the standard library, since PyTorch's environment reads it too."""

import random
from dataclasses import dataclass

PLACES = ("data", "forward", "backward", "optimizer", "regions", "gaps")
LAYOUTS = ("ddp", "buckets", "by-hand", "sub-groups")


@dataclass(frozen=True)
class Plan:
    seed: int
    size: int
    layout: str
    steps: int
    seconds: dict[str, float]  # of a step, in each place
    jitter: float
    slow_ranks: tuple[int, ...]
    place: str
    pattern: str
    slower_by: float  # of a rank's own time: on average, or from the onset on
    period: int
    onset: int  # in profiled steps
    is_gzipped: bool
    absent_rank: int | None  # never a slow one

    @classmethod
    def of(cls, seed: int) -> "Plan":
        choose = random.Random(seed)
        layout = choose.choice(LAYOUTS)
        size = choose.choice([4, 6] if layout == "sub-groups" else [2, 3, 4, 4, 6])
        steps, whole = choose.choice([9, 12, 16, 24]), choose.uniform(0.3, 0.6)
        weights = [choose.choice([0.1, 1, 6]), 2, 3, 0.5, choose.choice([0, 1]), 0.2]
        slow = choose.sample(range(size), 0 if seed % 3 == 0 else choose.choice([1, 1, 2]) if size > 3 else 1)
        others = [rank for rank in range(size) if rank not in slow]
        return cls(
            seed=seed,
            size=size,
            layout=layout,
            steps=steps,
            seconds={place: whole * weight / sum(weights) for place, weight in zip(PLACES, weights, strict=True)},
            jitter=choose.choice([0.02, 0.05, 0.12]),
            slow_ranks=tuple(sorted(slow)),
            place=choose.choice(PLACES),
            pattern=choose.choice(["slow", "slow", "periodic", "onset"]),
            slower_by=choose.choice([0.3, 0.3, 0.5, 1.0]),
            period=choose.randint(2, steps // 3),
            onset=choose.randint(3, steps - 4),
            is_gzipped=choose.random() < 0.5,
            absent_rank=choose.choice(others) if len(others) > 2 and choose.random() < 0.2 else None,
        )

    def delay(self, rank: int, step: int) -> float:
        extra = self.slower_by * sum(self.seconds.values()) * (rank in self.slow_ranks)
        if self.pattern == "periodic":
            return extra * self.period * (step % self.period == 0)
        return extra * (self.pattern == "slow" or step >= self.onset)
