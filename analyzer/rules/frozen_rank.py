"""Ranks time out on a peer that says nothing. A frozen process gives no stall warning: the check needs every rank."""

from collections.abc import Iterator

from stallscope.analyzer import wording
from stallscope.analyzer.facts.exits import SIGKILL, ranks_of
from stallscope.analyzer.facts.job import Job
from stallscope.analyzer.printed.events import printers
from stallscope.analyzer.rules import advice
from stallscope.analyzer.rules.claims import Cited, Claim, cite


def find(job: Job) -> Iterator[Claim]:
    yield from _silent_while_others_time_out(job)
    yield from _late_for_the_rendezvous(job)


def _silent_while_others_time_out(job: Job) -> Iterator[Claim]:
    timeouts = [event for event in job.victims if event.topic == "timeout"]
    if not printers(timeouts) or job.hang or job.lines_are_merged:
        return
    silent = job.ranks - job.victim_ranks
    # A stopped process does not react to SIGTERM, so the launcher has to kill it.
    killed = [ended for ended in job.exits if ended.signal == SIGKILL and ended.ranks and ended.ranks <= silent]
    ranks = ranks_of(killed) or silent
    is_whole = job.world_size is not None or job.has_failed
    is_a_pair = len(job.ranks) < 3
    if not ranks or not is_whole or (not killed and (len(ranks) > 1 or (is_a_pair and not job.stopped_pids))):
        return
    if job.odd_stacks and job.odd_stacks.ranks:
        return  # they say more
    yield Claim(
        cause="straggler",
        kind="frozen",
        confidence="low" if is_a_pair and not killed else "medium",
        summary=f"{wording.capitalized(job.describe(ranks))} stopped answering, and the other ranks timed out waiting.",
        evidence=cite(timeouts) + tuple(Cited(ended.event.place, "the launcher cleaning up") for ended in killed[:1]),
        ranks=ranks,
        advice=(
            advice.dump_stacks(job, ranks),
            "See whether the process was stopped, swapping or blocked on I/O: `ps -o stat,wchan -p PID`.",
        ),
        usual_advice=False,
        is_hang=True,
    )


def _late_for_the_rendezvous(job: Job) -> Iterator[Claim]:
    """Several ranks reached the server and miss the same peer, so the network works."""
    timeouts = job.on("rendezvous-timeout")
    late = frozenset().union(*(event.ranks for event in timeouts))
    if len(printers(timeouts)) > len(late) > 0 and not late & printers(timeouts):
        yield Claim(
            cause="straggler",
            kind="slow-start",
            summary=f"{wording.capitalized(job.describe(late))} did not reach hvd.init() before the others gave up.",
            evidence=cite(timeouts),
            ranks=late,
            advice=("Call hvd.init() before slow start-up work, or raise HOROVOD_GLOO_TIMEOUT_SECONDS.",),
            usual_advice=False,
        )
