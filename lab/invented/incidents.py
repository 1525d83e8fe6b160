"""From a seed to an incident. Consecutive seeds take the scenarios in turn, so a few dozen cover them all."""

import random
from collections.abc import Callable
from dataclasses import replace

from lab.invented import crashes, endings, hangs, routine
from lab.invented.job import Job, Shape
from lab.truth import Truth

_SHAPES = [Shape(1, size) for size in (2, 3, 4, 4, 8, 8)]
_SHAPES += [Shape(*shape) for shape in ((2, 1), (5, 1), (2, 2), (3, 2), (2, 4), (3, 4), (4, 4), (2, 8), (4, 8), (8, 8))]


def incident(seed: int, is_renumbered: bool = False) -> tuple[dict[str, str | bytes], Truth]:
    rng, scenario = random.Random(seed), SCENARIOS[seed % len(SCENARIOS)]
    job = Job(rng, rng.choice([shape for shape in _SHAPES if _fits(scenario, shape)]), is_renumbered)
    job.all_greet |= scenario is _second_run  # or a rank's own file would not show where the second run begins
    job.is_pytorch |= scenario is hangs.chain_of_groups
    routine.start(job)
    truth = scenario(job)
    return job.output(), replace(truth, waiting=job.without(truth.ranks))


def _fits(scenario: Callable[[Job], Truth], shape: Shape) -> bool:
    if scenario is hangs.chain_of_groups:
        return shape.per_host >= 4 and shape.hosts * shape.per_host >= 12
    return min(shape) > 1 or scenario not in (crashes.bad_host, hangs.silent_host)


def _second_run(job: Job) -> Truth:
    """Appended to the same files."""
    first_step = job.step
    earlier = job.rng.choice([crashes.crash, crashes.bug_on_every_rank, endings.signal_and_debris, endings.finished])(
        job
    )
    job.wait(job.rng.choice([240, 3600, 90_000]))
    job.step = job.rng.choice([0, first_step - 3])
    job.launch()
    routine.start(job)
    last = job.rng.choice([crashes.crash, hangs.silent_rank, hangs.named_as_absent, endings.finished])(job)
    return replace(last, fault=f"second run: {last.fault} (the first: {earlier.fault})")


SCENARIOS: tuple[Callable[[Job], Truth], ...] = (
    *[crashes.crash, crashes.crash_and_linger, crashes.crash_then_another, crashes.bug_on_every_rank],
    *[crashes.bad_host, crashes.odd_exit, crashes.named_as_lost],
    *[hangs.silent_rank, hangs.silent_host, hangs.busy_rank, hangs.long_phase, hangs.named_as_absent],
    *[hangs.diverged_tracebacks, hangs.collected_stacks, hangs.chain_of_groups],
    *[endings.finished, endings.survived_error, endings.crash_at_teardown, endings.signal_and_debris],
    *[endings.silence_then_signal, _second_run],
)
