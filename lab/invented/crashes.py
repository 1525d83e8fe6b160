"""Faults that end a rank."""

import signal

from lab.invented import launchers, stacks, waiters
from lab.invented.job import BEYOND_ANY_SKEW_SECONDS, Job
from lab.truth import Truth

_LAST_WORDS = ("{a}-client[E{m}]: {b} revoked for {c} {n}", "{a}: {b} {c} {m}", "lib{a}: cannot {b}, giving up")


def _fail(job: Job, rank: int) -> None:
    stacks.raises(job, rank, job.rng.choice(stacks.OWN_WORK), job.words.opaque_error())


def crash(job: Job) -> Truth:
    _fail(job, job.culprit)
    victims = waiters.are_cut_off(job, waiters.those_who_print(job, [job.culprit]))
    launchers.exits(job, {job.culprit: 1, **victims})
    return Truth("crash", "rank-crash", [job.culprit])


def crash_and_linger(job: Job) -> Truth:
    """A thread keeps the process alive, so the launcher names a waiter as the first to fail."""
    _fail(job, job.culprit)
    launchers.exits(job, waiters.time_out(job, waiters.those_who_print(job, [job.culprit])))
    return Truth("crash, then timeouts", "rank-crash", [job.culprit])


def crash_then_another(job: Job) -> Truth:
    """A rank that is left waiting later fails in a way of its own."""
    first, second = job.culprit, job.rng.choice(job.without([job.culprit]))
    gap = job.rng.choice([5, 20, 280, 1200])
    _fail(job, first)
    # Any other launcher would stop the second rank if the first one exited.
    if has_exited := job.launcher == "srun" or (job.launcher == "torchrun" and job.host(first) != job.host(second)):
        launchers.exits(job, {first: 1}, stops_the_rest=False)
    job.wait(gap)
    _fail(job, second)
    launchers.exits(job, {second: 1})
    is_reported = has_exited and job.has_report and (job.launcher == "srun" or gap > BEYOND_ANY_SKEW_SECONDS)
    if is_reported or job.shows_order(first, second, gap):
        return Truth("crash, then another", "rank-crash", [first])
    return Truth("two crashes in no known order", "rank-crash", [first], False, False, lookalikes=[second])


def bug_on_every_rank(job: Job) -> Truth:
    place, error, ranks = job.rng.choice(stacks.OWN_WORK), job.words.opaque_error(), job.shuffled(job.ranks)
    for rank in ranks:
        job.wait(job.rng.uniform(0, 0.02))
        stacks.raises(job, rank, place, error)
    launchers.exits(job, dict.fromkeys(ranks, 1))
    return Truth("one error on every rank", "rank-crash")


def bad_host(job: Job) -> Truth:
    place, error, own = job.rng.choice(stacks.OWN_WORK), job.words.opaque_error(), job.beside(job.culprit)
    for rank in job.shuffled(own):
        job.wait(job.rng.uniform(0, 0.02))
        stacks.raises(job, rank, place, error)
    victims = waiters.are_cut_off(job, waiters.those_who_print(job, own))
    launchers.exits(job, {**dict.fromkeys(own, 1), **victims})
    return Truth("one error on every rank of a host", "rank-crash", own)


def odd_exit(job: Job) -> Truth:
    job.say(job.culprit, job.words.phrase(_LAST_WORDS))
    victims = waiters.those_who_print(job, [job.culprit])
    launchers.exits(job, {job.culprit: job.rng.choice([3, 17, 42, 70, 99]), **waiters.are_cut_off(job, victims)})
    if job.has_report:
        return Truth("unknown line, odd exit", "rank-crash", [job.culprit])
    return Truth(
        "unknown line, exit not reported",
        "rank-crash",
        [job.culprit],
        shows_cause=False,
        shows_ranks=waiters.silence_shows(job, [job.culprit], victims),
        weaker=["straggler"],
        lookalikes=waiters.lookalikes(job, [job.culprit], victims),
    )


def named_as_lost(job: Job) -> Truth:
    """The OOM killer takes a rank, and no kernel log is kept. In a ring, each rank names the one before it."""
    error = job.words.error_naming_a_peer(is_lost=True, seconds=job.timeout)
    if is_ring := job.rng.random() < 0.35:
        at = job.ranks.index(job.culprit)
        ring = job.ranks[at:] + job.ranks[:at]
        peers = dict(zip(ring[1:], ring, strict=False))
    else:
        peers = dict.fromkeys(waiters.those_who_print(job, [job.culprit]), job.culprit)
    victims = waiters.complain(job, list(peers), lambda rank: error.format(own=rank, peer=peers[rank]))
    launchers.exits(job, {job.culprit: -signal.SIGKILL, **victims})
    weaker = ["killed"] if job.has_report else ["killed", "rank-crash", "straggler"]
    return Truth("named as lost" + ", in a ring" * is_ring, "host-oom", [job.culprit], job.has_report, weaker=weaker)
