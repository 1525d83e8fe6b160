"""Which ranks' lateness stands out. On a busy machine every rank is last now and then, and that is healthy."""

from collections import Counter
from itertools import pairwise

from msgspec import Struct

from stallscope.analyzer.result import Lateness, Timing

WORTH_A_FINDING = 0.05  # of the run
WORTH_A_VERDICT = 0.10
_BEYOND_DOUBT = 0.25
# Below this, a wait is as long as the delays that a scheduler hands out.
LONGEST_JITTER_MS = 25
_TIMES_THE_RUNNER_UP = 3
_FEWEST_LATE_STEPS = 3
_LONG_PAUSE_MS = 1000


class LateRanks(Struct, frozen=True):
    ranks: frozenset[int]
    worst: Lateness
    is_the_cause: bool  # otherwise real, but small


def late_ranks(timing: Timing) -> LateRanks | None:
    by_cost = sorted(timing.ranks, key=lambda rank: (-rank.share_of_run, rank.rank))
    if not by_cost or (worst := by_cost[0]).share_of_run < WORTH_A_FINDING:
        return None
    group = [rank for rank in by_cost if 2 * rank.share_of_run >= worst.share_of_run]
    runner_up = by_cost[len(group)].share_of_run if len(group) < len(by_cost) else 0
    is_pause = worst.cost_ms >= max(_LONG_PAUSE_MS, 3 * timing.step_ms)
    if 2 * len(group) > len(by_cost) or _TIMES_THE_RUNNER_UP * runner_up > worst.share_of_run:
        return None
    if not is_pause and (
        worst.late_steps < _FEWEST_LATE_STEPS or (worst.pattern == "occasional" and worst.cost_ms < LONGEST_JITTER_MS)
    ):
        return None
    is_the_cause = worst.share_of_run >= (WORTH_A_VERDICT if worst.cost_ms >= LONGEST_JITTER_MS else _BEYOND_DOUBT)
    return LateRanks(frozenset(rank.rank for rank in group), worst, is_the_cause)


def period_of(late_steps: list[int]) -> int | None:
    gaps = [later - earlier for earlier, later in pairwise(late_steps)]
    if len(late_steps) < _FEWEST_LATE_STEPS:
        return None
    period, times = Counter(gaps).most_common(1)[0]
    return period if period > 1 and times >= 0.8 * len(gaps) else None
