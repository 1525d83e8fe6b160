"""Ranks whose own time exceeds their peers'. Waiting is not own time, so one that waits second-hand is never named."""

from collections.abc import Iterator

import numpy as np
import polars as pl
from msgspec import Struct
from numpy.typing import NDArray

from stallscope.analyzer.timing.model import OWN_PHASES, StepTimes
from stallscope.analyzer.timing.noise import Noise
from stallscope.analyzer.timing.slowness import LONGEST_JITTER_MS, WORTH_A_FINDING, WORTH_A_VERDICT, period_of

_Values = NDArray[np.float64]
_Steps = NDArray[np.bool_]
_STEADY_SHARE = 0.75
_FEWEST_STEPS = 3
_FEWEST_AFTER_AN_ONSET = 4
_SHORTEST_DELAY_MS = 2
_PLAIN_SHARE = 0.3  # of a step: what one or two steps must show
_LONG_PAUSE_MS = 1000
_FAR_SLOWER = {"slow": 0.17, "onset": 0.2}  # of the others' own time


class SlowWorker(Struct, frozen=True):
    worker: int
    pattern: str  # `slow`, `onset`, `periodic` or `occasional`
    steps: tuple[int, ...]  # in which it is late
    period: int | None
    extra_ms: float  # in such a step
    lost_ms: float
    share: float  # of the job's time; after an onset, of the time since
    phases: dict[str, float]  # the extra milliseconds in each, the most first
    worst_step: int
    is_costly: bool  # enough for a verdict


def find(times: StepTimes) -> list[SlowWorker]:
    """The costliest first."""
    if len(times.workers) < 2:
        return []
    grid = _Grid(times)
    own = grid.of("own_ms")
    found = grid.slow_in(own)
    # Without the waits, compare the phases that hold none. A forward pass may, but then the waiters are the majority.
    if not found and (unknown := {w for w, row in zip(times.workers, own, strict=True) if np.isnan(row).any()}):
        sure = [grid.of(f"{phase}_ms") for phase in ("data", "forward")[: 1 + (len(times.workers) > 2)]]
        shown = [values for values in sure if (np.isnan(values) == np.isnan(sure[0])).all()]
        found = [slow for slow in grid.slow_in(np.sum(shown, axis=0)) if slow.worker in unknown]
    found.sort(key=lambda slow: (not slow.is_costly, -slow.lost_ms, slow.worker))
    return found if 2 * len(found) <= len(times.workers) else []


class _Grid:
    """A row for each worker, and a column for each step that several of them show."""

    def __init__(self, times: StepTimes) -> None:
        self._workers, self._rows = times.workers, times.rows.filter(pl.len().over("step") > 1)
        self._steps = self._rows["step"].unique().sort().to_numpy()
        self._cells = (
            np.searchsorted(self._workers, self._rows["worker"]),
            np.searchsorted(self._steps, self._rows["step"]),
        )
        self._lengths = times.by_step.filter(pl.col("step").is_in(self._steps))["step_ms"].to_numpy()
        self._excesses: dict[str, _Values] = {}

    def of(self, figure: str) -> _Values:
        values = np.full((len(self._workers), len(self._steps)), np.nan)
        values[self._cells] = self._rows[figure].to_numpy()
        return values

    def _excess(self, figure: str) -> _Values:
        if figure not in self._excesses:
            self._excesses[figure] = _over_the_others(self.of(figure))
        return self._excesses[figure]

    def slow_in(self, work: _Values) -> list[SlowWorker]:
        excess = _over_the_others(work)
        if np.isnan(excess).all():
            return []
        noise, usual = Noise.of(excess), float(np.median(self._lengths))
        pause = max(LONGEST_JITTER_MS, 4 * noise.floor, 0.2 * float(np.quantile(self._lengths, 0.25)))
        paused = np.where(excess > pause, excess, 0).sum(axis=1)
        found = []
        for row in np.flatnonzero(np.nan_to_num(excess).clip(0).max(axis=1) >= WORTH_A_FINDING * self._lengths.min()):
            seen = ~np.isnan(excess[row])
            best = None
            for pattern, is_late in _patterns(excess[row, seen], self._steps[seen], noise, usual, pause, paused):
                slow = self._described(int(row), np.flatnonzero(seen), pattern, is_late, excess[row], work[row])
                # A rank that pauses may also be a little slow throughout.
                best = slow if slow and (best is None or slow.lost_ms > 2 * best.lost_ms) else best
            found += [best] if best else []
        return found

    def _described(
        self, row: int, seen: NDArray[np.intp], pattern: str, is_late: _Steps, excess: _Values, work: _Values
    ) -> SlowWorker | None:
        late = seen[is_late]
        extra = float(np.median(excess[late]))
        lost = extra * len(late) if pattern in ("slow", "onset") else float(excess[late].sum())
        of_the_run, since = (float(lost / self._lengths[steps].sum()) for steps in (seen, late))
        share = since if pattern == "onset" else of_the_run
        # Long transfers shrink a rank's share. An onset is picked from many steps, so it must be plainer.
        is_far_slower = extra >= _FAR_SLOWER.get(pattern, np.inf) * float(np.median(work[late] - excess[late]))
        is_far_slower = is_far_slower and share >= WORTH_A_FINDING and not np.isnan(self._excess("own_ms")[row]).all()
        # It costs nothing unless the others wait that much longer than it does, in that step or the next.
        waited = -np.nansum(self._excess("waiting_ms")[row])
        is_waited_for = np.isnan(self._excess("waiting_ms")[row]).any() or 4 * waited >= lost
        if not (of_the_run >= WORTH_A_FINDING or is_far_slower) or extra < _SHORTEST_DELAY_MS or not is_waited_for:
            return None
        phases = {p: float(np.median(np.nan_to_num(self._excess(f"{p}_ms")[row, late]))) for p in OWN_PHASES}
        return SlowWorker(
            worker=self._workers[row],
            pattern=pattern,
            steps=tuple(self._steps[late].tolist()),
            period=period_of(self._steps[late].tolist()) if pattern == "periodic" else None,
            extra_ms=extra,
            lost_ms=lost,
            share=min(1.0, share),
            phases=dict(sorted(phases.items(), key=lambda item: -item[1])),
            worst_step=int(self._steps[late[excess[late].argmax()]]),
            is_costly=bool(of_the_run >= WORTH_A_VERDICT or is_far_slower),
        )


def _over_the_others(values: _Values) -> _Values:
    """Each cell less the lower median of the rest of its column."""
    ordered, count = np.sort(values, axis=0), (~np.isnan(values)).sum(axis=0)
    middle, columns = ((count - 2) // 2).clip(0), np.arange(values.shape[1])
    lower, upper = ordered[middle, columns], ordered[middle + 1, columns]
    excess: _Values = values - np.where(values <= lower, upper, lower)
    return excess


def _patterns(
    excess: _Values, steps: NDArray[np.int64], noise: Noise, usual: float, pause: float, paused: _Values
) -> Iterator[tuple[str, _Steps]]:
    """Those that fit, each with its late steps. `paused` is the sum of each worker's pauses."""
    count, is_paused = len(excess), excess > max(pause, np.quantile(excess, 0.9) / 3)
    if count < _FEWEST_STEPS:
        if excess.min() >= max(LONGEST_JITTER_MS, _PLAIN_SHARE * usual):
            yield "slow", np.ones(count, bool)
        return
    if (onset := _onset(excess, noise)) is not None:
        yield "onset", np.arange(count) >= onset
    if _is_steady(excess, noise, tries=1):
        yield "slow", np.ones(count, bool)
    pauses, own = np.sort(excess[is_paused]), excess[excess > pause].sum()
    if len(pauses) >= _FEWEST_STEPS:
        is_long = excess >= 0.6 * pauses[-_FEWEST_STEPS:].min()  # jitter adds short ones between them
        for chosen in (is_paused, is_paused & is_long):
            period = period_of(steps[chosen].tolist())
            is_throughout = period and period * (chosen.sum() + 1) > 0.75 * count
            if is_throughout and (_stands_apart(paused, own, 0.5, lead=2) or chosen.sum() > _FEWEST_STEPS):
                yield "periodic", chosen
    is_plain = len(pauses) >= _FEWEST_STEPS or pauses.sum() >= max(_LONG_PAUSE_MS / max(1, len(pauses)), 3 * usual)
    if is_plain and _stands_apart(paused, own, 0.25, lead=6):
        yield "occasional", is_paused


def _stands_apart(paused: _Values, own: float, largest_group: float, lead: float) -> bool:
    """Those that pause about as long as this one are its group. The next must be far behind."""
    is_alike = 2 * paused >= own
    return bool(
        is_alike.sum() <= max(1, largest_group * len(paused)) and own >= lead * paused[~is_alike].max(initial=0)
    )


def _is_steady(excess: _Values, noise: Noise, tries: int) -> bool:
    return bool((excess > np.median(excess) / 3).mean() >= _STEADY_SHARE and noise.cannot_explain(excess, tries))


def _onset(excess: _Values, noise: Noise) -> int | None:
    """The step from which it is steadily late, having been on time."""
    if len(excess) < _FEWEST_STEPS + _FEWEST_AFTER_AN_ONSET:
        return None
    level = np.median(excess[-_FEWEST_AFTER_AN_ONSET:])
    at = int(np.append(0, np.cumsum((excess - level / 2).clip(-abs(level) / 2, abs(level) / 2))).argmin())
    before, after = excess[:at], excess[at:]
    if len(before) < _FEWEST_STEPS or len(after) < _FEWEST_AFTER_AN_ONSET or not _is_steady(after, noise, len(excess)):
        return None
    rise = np.median(after) - np.median(before)
    is_a_rise = rise > max(0.6 * np.median(after), 2 * noise.spread) and (before < rise / 2).mean() >= 2 / 3
    return at if is_a_rise and (after > rise / 3).mean() > _STEADY_SHARE else None
