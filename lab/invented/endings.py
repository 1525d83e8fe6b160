"""Jobs that finish, or are ended from outside."""

import signal

from lab.invented import launchers, routine, stacks, waiters
from lab.invented.job import Job
from lab.truth import Truth


def finished(job: Job) -> Truth:
    routine.finish(job)
    return Truth("none", "healthy")


def survived_error(job: Job) -> Truth:
    routine.survive_an_error(job)
    if job.rng.random() < 0.5:
        return Truth("survived error, still running", "healthy", shows_cause=False)
    routine.finish(job)
    return Truth("survived error", "healthy")


def crash_at_teardown(job: Job) -> Truth:
    """The work is safe, so `healthy` is as true as the crash."""
    routine.finish(job)
    job.wait(2)
    job.ended.update(job.without([job.culprit]))
    if is_segfault := job.has_report and job.rng.random() < 0.4:
        job.say(job.culprit, job.words.phrase(["lib{a}: {b} {c} {m}"]))
    else:
        stacks.raises(job, job.culprit, stacks.TEARDOWN, job.words.opaque_error())
    launchers.exits(job, {job.culprit: -signal.SIGSEGV if is_segfault else 1})
    return Truth("crash at teardown", "rank-crash", [job.culprit], shows_ranks=False, weaker=["healthy"])


def signal_and_debris(job: Job) -> Truth:
    """An error of one rank's own is among the debris only where it can be seen to follow the signal."""
    launchers.signal_from_outside(job)
    job.wait(job.rng.choice([1, 3, 12]))
    is_in_order = job.layout == "merged" or (bool(job.stamps) and job.shows_order(0, job.culprit, 1))
    if is_in_order and job.rng.random() < 0.6:
        stacks.raises(job, job.culprit, stacks.LOADING, job.words.opaque_error())
    waiters.complain(job, waiters.those_who_print(job, [job.culprit]), job.words.cut_off_error())
    return Truth("signal, then debris", "killed", shows_cause=job.layout == "merged" or bool(job.stamps))


def silence_then_signal(job: Job) -> Truth:
    """Nothing says which rank was stuck, or why. With no times, nothing even shows the silence."""
    job.wait(job.rng.choice([1800, 7200, 30_000]))
    launchers.signal_from_outside(job)
    weaker = [] if job.stamps else ["killed"]
    return Truth("silence, then a signal", "straggler", [job.culprit], False, False, weaker)
