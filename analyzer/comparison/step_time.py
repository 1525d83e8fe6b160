"""How a step's time changed between two runs: by how much, in which phase, and on which ranks."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean

from stallscope.analyzer import wording
from stallscope.analyzer.comparison.profile import Profile, Speed
from stallscope.analyzer.result import SlowRank
from stallscope.analyzer.rules.slow_rank import advice_on
from stallscope.analyzer.timing.model import PHASES, SOURCES

_STANDARD_ERRORS = 3
_LEAST_CHANGE = 0.02  # two runs of one job differ by that much
_TELLING_SHARE = 0.3  # of the difference
_TELLING_SHARE_OF_A_STEP = 0.05  # for a slow rank, which a larger change on all ranks must not hide
_WHERE = PHASES | {"transfer": "transferring tensors"}
_PROFILE_IT = "To see which part of the step grew, give both runs' profiler traces, or log `data_time` on every rank."
_WITHOUT_THE_CACHE = "Rerun with `HOROVOD_CACHE_CAPACITY=0`, so that the timeline shows which rank is late."
_NETWORK = "Only communication got slower. Check the network, and any ranks that are not in the input."


@dataclass(frozen=True)
class PhaseChange:
    """Of the mean step, on the ranks where it changed most."""

    phase: str
    good_ms: float
    new_ms: float
    ranks: tuple[int, ...]  # empty where it changed alike on all


@dataclass(frozen=True)
class RankChange:
    """The mean step of ranks that changed alike, in milliseconds by phase."""

    ranks: tuple[int, ...]  # empty where they are unknown
    good: dict[str, float]
    new: dict[str, float]


@dataclass(frozen=True)
class StepChange:
    good: Speed
    new: Speed
    cache_hides_ranks: bool

    @classmethod
    def between(cls, good: Profile, new: Profile) -> "StepChange | None":
        """By the most exact source that both have, or else by the best of each."""
        pairs = [(before, now) for before in good.speeds for now in new.speeds]
        pairs.sort(key=lambda pair: pair[0].pace.source != pair[1].pace.source)
        return cls(*pairs[0], new.cache_hides_ranks) if pairs else None

    @property
    def ratio(self) -> float:
        return self.new.mean_ms / self.good.mean_ms

    @property
    def added_ms(self) -> float:
        return self.new.mean_ms - self.good.mean_ms

    @property
    def is_beyond_noise(self) -> bool:
        """A rank's pauses make the steps vary, and are no noise."""
        noise = _STANDARD_ERRORS * (self.good.error_ms**2 + self.new.error_ms**2) ** 0.5
        return abs(self.ratio - 1) >= _LEAST_CHANGE and (abs(self.added_ms) > noise or bool(self._newly_slow))

    @property
    def is_slower(self) -> bool:
        return self.is_beyond_noise and self.added_ms > 0

    @cached_property
    def _newly_slow(self) -> list[SlowRank]:
        def cost(slow: SlowRank, speed: Speed) -> float:
            return slow.extra_ms * slow.late_steps / speed.pace.steps

        before = {slow.rank: cost(slow, self.good) for slow in self.good.pace.slow_ranks}
        least = min(_TELLING_SHARE * self.added_ms, _TELLING_SHARE_OF_A_STEP * self.good.mean_ms)
        return [s for s in self.new.pace.slow_ranks if cost(s, self.new) - before.get(s.rank, 0) >= least > 0]

    @property
    def culprits(self) -> tuple[int, ...]:
        return tuple(sorted(slow.rank for slow in self._newly_slow if slow.rank is not None and self.is_slower))

    @cached_property
    def phases(self) -> tuple[PhaseChange, ...]:
        """What both runs show, the most grown first."""
        if self.good.pace.source != self.new.pace.source:
            return ()
        changes = filter(None, map(self._of_phase, _WHERE))
        return tuple(sorted(changes, key=lambda change: change.good_ms - change.new_ms))

    def by_rank(self, chosen: int | None = None) -> list[RankChange]:
        """Ranks are grouped as `phases` names them, with the culprits first. The chosen rank stands alone."""
        slow = tuple(each.rank for each in self.new.pace.slow_ranks)
        marked = [set(own) for own in (self.culprits, slow, (chosen,), *(each.ranks for each in self.phases[:3]))]
        alike: dict[tuple[bool, ...], list[int | None]] = defaultdict(list)
        for each in self.new.pace.ranks if self.phases else ():
            alike[tuple(each.rank not in own for own in marked)].append(each.rank)
        figures = {each.phase: self._figures(each.phase) for each in self.phases}

        def means(ranks: list[int | None], run: int) -> dict[str, float]:
            return {phase: fmean(own[run].get(rank, 0) for rank in ranks) for phase, own in figures.items()}

        return [
            RankChange(tuple(rank for rank in ranks if rank is not None), means(ranks, 0), means(ranks, 1))
            for _, ranks in sorted(alike.items())
        ]

    def _figures(self, phase: str) -> tuple[dict[int | None, float], dict[int | None, float]]:
        """For each rank of the new run, then and now. One that the baseline lacks gets the baseline's mean."""
        before, now = (
            {rank.rank: rank.phases_ms[phase] for rank in speed.pace.ranks if phase in rank.phases_ms}
            for speed in (self.good, self.new)
        )
        usual = fmean(before.values()) if before else None
        return {} if usual is None else {rank: before.get(rank, usual) for rank in now}, now

    def _of_phase(self, phase: str) -> PhaseChange | None:
        before, now = self._figures(phase)
        if not before or not now or max(*before.values(), *now.values()) < self.good.mean_ms / 200:
            return None
        growth = {rank: ms - before[rank] for rank, ms in now.items()}
        most = max(growth.values(), key=abs)
        is_telling = abs(most) >= _TELLING_SHARE * abs(self.added_ms)
        is_of_a_culprit = bool(self.culprits) and phase in ("waiting", *(slow.phase for slow in self._newly_slow))
        is_plain = self.is_beyond_noise and most and (is_telling or is_of_a_culprit)
        ranks = [rank for rank, ms in growth.items() if not is_plain or ms / most >= 0.5]
        means = fmean(before[rank] for rank in ranks), fmean(now[rank] for rank in ranks)
        named = sorted(rank for rank in ranks if rank is not None) if len(ranks) < len(now) else ()
        return PhaseChange(phase, round(means[0], 3), round(means[1], 3), tuple(named))

    @property
    def headline(self) -> str:
        before, now = (wording.milliseconds(speed.mean_ms) for speed in (self.good, self.new))
        if not self.is_beyond_noise:
            return f"A step takes {now}, and took {before} in the baseline. The difference is within the noise."
        way = "longer" if self.added_ms > 0 else "less"
        return f"A step takes {abs(self.ratio - 1):.0%} {way} than in the baseline: {now} against {before}."

    @property
    def _telling(self) -> list[PhaseChange]:
        return [each for each in self.phases if (each.new_ms - each.good_ms) / self.added_ms >= _TELLING_SHARE][:2]

    @property
    def explanation(self) -> str:
        if not self.is_beyond_noise:
            return ""
        if self.culprits:
            everywhere = (each for each in self._telling if not each.ranks and each.phase not in ("waiting", "other"))
            sentences = [self._of_slow_ranks(), *map(self._of_growth, everywhere)]
        else:
            sentences = list(map(self._of_growth, self._telling))
        if self.is_slower and (slowdown := self.new.pace.slowdown):
            sentences.append(f"The new run slowed down at step {slowdown.step:,}.")
        if self.good.pace.source != self.new.pace.source:
            now, before = SOURCES[self.new.pace.source], SOURCES[self.good.pace.source]
            sentences.append(f"The new run is measured from {now}, and the baseline from {before}.")
        return " ".join(filter(None, sentences))

    def _of_slow_ranks(self) -> str:
        worst, are_several = self._newly_slow[0], len(self.culprits) > 1
        who, extra = wording.capitalized(wording.name_ranks(self.culprits)), wording.milliseconds(worst.extra_ms)
        often = f"on {worst.late_steps:,} of {self.new.pace.steps:,} steps"
        often = "on every step" if worst.late_steps >= self.new.pace.steps else often
        if self.new.pace.source == "timeline":
            return f"{who} {'are' if are_several else 'is'} {extra} late {often}, and the other ranks wait."
        verb = "spend up to" if are_several else "spends"
        return f"{who} {verb} {extra} more {PHASES[worst.phase]} than the others {often}, and the others wait."

    def _of_growth(self, change: PhaseChange) -> str:
        grown = change.new_ms - change.good_ms
        amount = f"{wording.milliseconds(abs(grown))} {'more' if grown > 0 else 'less'}"
        if self.new.pace.source == "timeline" and change.phase == "waiting" and grown > 0:
            hidden = " Horovod's response cache hides which ranks they are." if self.cache_hides_ranks else ""
            return f"A step spends {amount} waiting for late ranks.{hidden}"
        if change.phase == "other" and len(self.phases) == 1:
            return ""
        who = wording.capitalized(wording.name_ranks(change.ranks))
        who = who if change.ranks else "Every rank" if len(self.new.pace.ranks) > 1 else "A step"
        return f"{who} {'spend' if len(change.ranks) > 1 else 'spends'} {amount} {_WHERE[change.phase]}."

    @property
    def next_steps(self) -> tuple[str, ...]:
        if not self.is_slower:
            return ()
        if self.culprits:
            return (advice_on(self._newly_slow[0].phase),)
        grown = {each.phase for each in self._telling}
        if self.new.pace.source == "timeline" and "waiting" in grown:
            return (_WITHOUT_THE_CACHE,) * self.cache_hides_ranks
        if grown and grown <= {"waiting", "transfer"}:
            return (_NETWORK,)
        if "data" in grown:
            return ("Compare the two runs' storage, `num_workers` and preprocessing.",)
        return () if grown - {"other"} else (_PROFILE_IT,)
