"""Faults in which a rank lives, and never comes."""

import re
import signal

import simulate_torch

from lab.invented import launchers, stacks, waiters
from lab.invented.job import Job
from lab.truth import Truth

_PHASES = ("Preparing the {a} dataset", "Evaluating on {a}", "Saving checkpoint to /data/{a}", "Tokenizing {a} data")
_TENSOR_GROUP_SIZE = 4


def _absent(job: Job, fault: str, culprits: list[int], printing: list[int], is_marked: bool = False) -> Truth:
    """`is_marked`: a line of the culprit's own tells it from silent waiters."""
    if is_marked or waiters.silence_shows(job, culprits, printing):
        return Truth(fault, "straggler", culprits)
    return Truth(fault, "straggler", culprits, False, False, lookalikes=waiters.lookalikes(job, culprits, printing))


def silent_rank(job: Job) -> Truth:
    culprits = job.shuffled(job.ranks)[: 2 if job.size >= 8 and job.rng.random() < 0.15 else 1]
    printing = waiters.those_who_print(job, culprits)
    launchers.exits(job, waiters.time_out(job, printing))
    return _absent(job, "silent rank", culprits, printing)


def silent_host(job: Job) -> Truth:
    own = job.beside(job.culprit)
    printing = waiters.those_who_print(job, own)
    launchers.exits(job, waiters.time_out(job, printing))
    return _absent(job, "silent host", own, printing)


def busy_rank(job: Job) -> Truth:
    """It goes on printing something else while the others wait."""
    line, began = job.words.phrase(["{a} {b} not ready", "polling {a} for {b}", "{a} {b} {c}"]), job.seconds
    for attempt in range(1, 6):
        job.wait(job.timeout / 6)
        job.log(job.culprit, f"{line} (try {attempt})")
    job.seconds = began
    printing = waiters.those_who_print(job, [job.culprit])
    launchers.exits(job, waiters.time_out(job, printing))
    return _absent(job, "busy rank", [job.culprit], printing, job.labels_logged_lines and 2 * len(printing) > job.size)


def long_phase(job: Job) -> Truth:
    culprit, phase, began = job.rng.choice([0, job.culprit]), job.words.phrase(_PHASES), job.seconds
    job.log(culprit, phase)
    for tenths in (3, 7, 10) if job.rng.random() < 0.5 else ():
        elapsed = job.timeout * tenths // 10
        job.seconds = began + elapsed - 0.1
        times = f"{_minutes(elapsed)}<{_minutes(2 * job.timeout - elapsed)}"
        job.say(culprit, f"{phase}: {tenths * 5:3}%|##    | {elapsed * 4}/{job.timeout * 8} [{times}, 4.00it/s]")
    job.seconds = began + job.timeout
    printing = waiters.those_who_print(job, [culprit])
    launchers.exits(job, waiters.complain(job, printing, job.words.timeout_error(job.timeout)))
    return _absent(job, "phase as long as the timeout", [culprit], printing, job.labels_logged_lines)


def _minutes(seconds: int) -> str:
    return f"{seconds // 60:02}:{seconds % 60:02}"


def named_as_absent(job: Job) -> Truth:
    error = job.words.error_naming_a_peer(is_lost=False, seconds=job.timeout)
    job.wait(job.timeout)
    printing = waiters.those_who_print(job, [job.culprit])
    launchers.exits(job, waiters.complain(job, printing, lambda rank: error.format(own=rank, peer=job.culprit)))
    return Truth("named as absent", "straggler", [job.culprit])


def diverged_tracebacks(job: Job) -> Truth:
    printing, error = waiters.those_who_print(job, [job.culprit]), job.words.timeout_error(job.timeout)
    elsewhere, order = job.rng.choice(stacks.OTHER_COLLECTIVES), job.shuffled([job.culprit, *printing])
    job.wait(job.timeout)
    for rank in order:
        job.wait(job.rng.uniform(0, 0.02))
        stacks.raises(job, rank, elsewhere if rank == job.culprit else stacks.usual_collective(job), error)
    launchers.exits(job, dict.fromkeys(order, 1))
    return Truth("diverged tracebacks", "collective-mismatch", [job.culprit], shows_ranks=len(printing) > 1)


def collected_stacks(job: Job) -> Truth:
    place = job.rng.choice([stacks.LOADING, *stacks.OTHER_COLLECTIVES])
    by_faulthandler = job.labels_every_line and job.rng.random() < 0.5
    job.wait(job.timeout)
    for rank in job.shuffled(job.ranks):
        stacks.dump(job, rank, place if rank == job.culprit else stacks.usual_collective(job), by_faulthandler)
    if place is stacks.LOADING:
        return Truth("stacks, one outside any collective", "straggler", [job.culprit])
    return Truth("diverged stacks", "collective-mismatch", [job.culprit], shows_ranks=job.size > 2)


def chain_of_groups(job: Job) -> Truth:
    """The culprit's tensor-parallel peers wait for it, and each data-parallel group waits for one of the four."""
    row, column = divmod(job.culprit, _TENSOR_GROUP_SIZE)
    peers = [rank for rank in job.without([job.culprit]) if rank // _TENSOR_GROUP_SIZE == row]
    later = job.shuffled(job.without([job.culprit, *peers]))
    further_down = [rank for rank in later if rank % _TENSOR_GROUP_SIZE != column]
    silent = further_down[: job.rng.choice([0, 1, 2])]
    later = [rank for rank in later if rank not in silent]
    job.wait(600)
    for rank in job.shuffled(peers):
        _watchdog(job, rank, 90412, 10 + row, rank % _TENSOR_GROUP_SIZE)
    job.wait(job.rng.choice([1, 4]))
    for rank in later:
        _watchdog(job, rank, 1877, 1 + rank % _TENSOR_GROUP_SIZE, rank // _TENSOR_GROUP_SIZE)
    launchers.exits(job, dict.fromkeys([*peers, *later], -signal.SIGABRT))
    is_shown = job.shows_that_it_has(job.culprit)
    return Truth("chain of groups", "straggler", [job.culprit], is_shown, is_shown)


def _watchdog(job: Job, rank: int, sequence: int, group: int, within: int) -> None:
    lines = simulate_torch.timeout(rank, sequence, group=str(group), within=within).rstrip()
    lines = lines.replace("PG ID 2", f"PG ID {2 if group < 10 else 3}")  # a process numbers its own groups
    job.say(rank, re.sub(r"\[E[0-9]+ [0-9:]+", f"[E{job.clock(rank):%m%d %H:%M:%S}", lines))
    job.seen.add(rank)
