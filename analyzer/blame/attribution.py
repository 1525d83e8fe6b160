"""Which ranks are behind an error, where its lines carry no tag, and whether it is what they died of."""

import re

from stallscope.analyzer.facts.exits import SIGKILL, SIGTERM, ranks_of
from stallscope.analyzer.facts.job import Job
from stallscope.analyzer.printed.events import Event, printers


def ranks_behind(job: Job, events: list[Event]) -> frozenset[int]:
    named = printers(events).union(*(event.ranks for event in events if event.role == "fault"))
    if named:
        return named
    # Untagged, but each names another GPU, and there are as many as ranks.
    if len({gpu for event in events for gpu in re.findall(r"\bGPU ([0-9]+)", event.text)[:1]}) == job.world_size:
        return job.ranks
    # The launcher's first process can be a victim, unless nobody complained of a peer.
    failed = ranks_of(ended for ended in job.exits if ended.signal not in (SIGKILL, SIGTERM))
    if failed and not job.victims:
        return failed
    # An error with no tag, while exactly one rank is missing, is that rank's.
    return job.suspects if len(job.suspects) == 1 else frozenset()


def died_of(job: Job, error: Event) -> bool:
    """Python flushes buffered stdout at exit, so a rank's old progress lines can follow its fatal traceback.

    That is taken to be so if they all follow it, and the rank then exits as an uncaught exception makes it.
    """
    if job.finish or error.rank in job.victim_ranks or job.progress.began_before(error.place):
        return False
    if error.rank is None and job.victims:
        return False
    is_fatal_kind = error.role == "fault" or error.topic == "exception"
    return is_fatal_kind and error is job.last_errors.get(error.rank) and error.rank in job.ranks_with_status_1
