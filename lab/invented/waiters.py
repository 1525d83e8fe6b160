"""What the ranks that only wait print, and what their silence can show."""

from collections.abc import Callable, Collection

from lab.invented import stacks
from lab.invented.job import Job


def those_who_print(job: Job, culprits: Collection[int]) -> list[int]:
    """The launcher may stop a few, or most, before they have said anything."""
    others = job.shuffled(job.without(culprits))
    silent = job.rng.choice([0, 0, 0, 0, 1, 2, len(others) * 2 // 3])
    return others[: max(1, len(others) - silent)]


def error_of(job: Job, waiters: Collection[int], plain: str) -> str:
    """An error may mean nothing at all only where a clear majority of a job of known size raises it."""
    is_majority = len(waiters) >= 3 and 2 * len(waiters) > job.size and job.shows_that_it_has(job.size - 1)
    return job.words.opaque_error() if job.rng.random() < 0.5 and is_majority else plain


def complain(job: Job, waiters: list[int], error: str | Callable[[int], str]) -> dict[int, int]:
    """Gives their exit statuses."""
    spread = job.rng.choice([0, 0.5])
    for rank in waiters:
        job.wait(job.rng.uniform(0, spread / len(waiters)))
        stacks.raises(job, rank, stacks.usual_collective(job), error if isinstance(error, str) else error(rank))
    return dict.fromkeys(waiters, 1)


def time_out(job: Job, waiters: list[int]) -> dict[int, int]:
    job.wait(job.timeout)
    return complain(job, waiters, error_of(job, waiters, job.words.timeout_error(job.timeout)))


def are_cut_off(job: Job, waiters: list[int]) -> dict[int, int]:
    job.wait(0.2)
    return complain(job, waiters, error_of(job, waiters, job.words.cut_off_error()))


def silence_shows(job: Job, culprits: Collection[int], waiters: Collection[int]) -> bool:
    """One silent rank stands out, and so does one whole host. Scattered ones might be waiters that never printed."""
    silent = set(job.without(waiters))
    is_one_thing = len(silent) == 1 or silent == set(job.beside(min(silent)))
    return (
        silent == set(culprits) and is_one_thing and len(waiters) > len(silent) and job.shows_that_it_has(max(silent))
    )


def lookalikes(job: Job, culprits: Collection[int], waiters: Collection[int]) -> list[int]:
    """Waiters that are as silent as the culprits, while the silent are few."""
    return job.without([*culprits, *waiters]) if 2 * len(waiters) >= job.size else []
