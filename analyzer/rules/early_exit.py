"""A rank finished cleanly while the others still needed it."""

import re
from collections.abc import Iterator

import polars as pl

from stallscope.analyzer import wording
from stallscope.analyzer.facts.exits import SIGTERM, ranks_of
from stallscope.analyzer.facts.job import Job
from stallscope.analyzer.printed.events import Event, printers
from stallscope.analyzer.printed.places import Place
from stallscope.analyzer.rules.claims import Cited, Claim, cite, last_progress
from stallscope.analyzer.who import torchrun

_LINES_BEFORE_A_COMPLAINT = 30
_RESTORE_TOGETHER = "Broadcast the restored step from rank 0, and let all ranks decide together whether to train."


def announced(job: Job) -> Iterator[Claim]:
    """It said that it was done, and then the others complained or stalled."""
    complaints = [event for event in job.victims if event.topic in ("shut-down", "peer-lost")]
    trouble = complaints[0].place if complaints else job.hang.start if job.hang and job.suspects else None
    if trouble is None or job.finish or any(w.is_shutdown for w in job.warnings.all):
        return
    troubled = _troubled_ranks(job)
    farewells = [
        event
        for event in job.on("finished", "leaving", "skipped-training")
        if event.rank not in troubled and _is_farewell(job, event, trouble, bool(complaints))
    ]
    if not farewells:
        return
    skipped = [event for event in farewells if event.topic == "skipped-training"]
    ranks = printers(farewells) or (job.suspects if skipped else frozenset())
    is_proven = bool(ranks) and ranks == job.ranks - troubled and job.has_failed and len(ranks) < len(job.victim_ranks)
    what = "found its checkpoint at max_steps and skipped training" if skipped else "finished and left"
    yield Claim(
        cause="early-exit",
        kind="skipped-training" if skipped else "finished-first",
        summary=f"{wording.capitalized(job.describe(ranks))} {what}, while the other ranks still needed it.",
        evidence=cite(skipped or farewells[::-1])
        + (cite(complaints[:1], "a rank that was left behind") or (Cited(trouble),)),
        confidence="high" if is_proven else "medium" if ranks or skipped else "low",
        ranks=ranks,
        advice=(_RESTORE_TOGETHER,) if skipped else (),
    )


def _troubled_ranks(job: Job) -> frozenset[int]:
    """Those that complained or failed. SIGTERM is only the launcher cleaning up."""
    return job.victim_ranks | ranks_of(ended for ended in job.exits if ended.signal != SIGTERM)


def _is_farewell(job: Job, event: Event, trouble: Place, has_complaints: bool) -> bool:
    if event.topic == "skipped-training":
        return True
    if not has_complaints:  # a rank named in a stall warning is alive, so only the end of the whole job counts
        return event.topic == "finished" and event.rank in job.suspects and not job.progress.went_on_after(event.place)
    if event.rank is not None:
        return not any(event.place.is_before(mark.place) for mark in job.progress.recent if mark.rank == event.rank)
    distance = abs((trouble.line or 0) - (event.place.line or 0))
    is_close = event.place.file == trouble.file and distance <= _LINES_BEFORE_A_COMPLAINT
    return (
        not job.victim_ranks and (is_close or event.topic == "finished") and not job.progress.went_on_after(event.place)
    )


def unannounced(job: Job) -> Iterator[Claim]:
    yield from _only_silent_rank(job)
    yield from _left_nccl(job)


def _only_silent_rank(job: Job) -> Iterator[Claim]:
    """Horovod's shutdown error needs a rank that left in good order, and that rank is one that did not complain."""
    complaints = [event for event in job.victims if event.topic == "shut-down"]
    silent = job.ranks - _troubled_ranks(job)
    lost_a_peer = any(event.topic in ("peer-lost", "timeout") for event in job.victims)
    has_exit_list = any(ended.event.message.id == "launchers.gloo-exit" for ended in job.exits)
    if not printers(complaints) or (lost_a_peer and not has_exit_list) or job.hang or job.stop or not silent:
        return
    if has_exit_list:  # horovodrun lists every status but 0
        silent = silent - ranks_of(job.exits) or silent
    # An excerpt is silent about most ranks, and a launcher kills some before they speak.
    is_the_only_one = len(silent) == 1 and (silent <= job.progress.ranks or len(job.victim_ranks) > 1)
    if not (job.progress.recent and (job.has_failed or job.timeline or is_the_only_one)):
        return
    ranks = silent if len(silent) == 1 or (has_exit_list and len(silent) < len(job.victim_ranks)) else frozenset()
    who = job.describe(ranks) if ranks else f"one of {wording.name_ranks(silent)}"
    yield Claim(
        cause="early-exit",
        kind="silent",
        summary=(
            f"{wording.capitalized(who)} shut Horovod down with no error, while the other ranks were still training."
        ),
        evidence=cite(complaints[:1], "a rank that was left behind") + last_progress(job.progress, ranks),
        confidence="medium" if ranks else "low",
        ranks=ranks,
    )


def not_among_the_failures(job: Job) -> Iterator[Claim]:
    """Its peers lost their connection, and its own torchrun neither stopped it nor lists it, so it exited with 0."""
    entries = [ended.event for ended in job.exits if ended.event.message.id == torchrun.ENTRY and ended.ranks]
    left = job.ranks - ranks_of(job.exits) - job.victim_ranks
    complaints = job.victims
    is_whole = job.on("job-failed") and job.stopped_pids <= {entry.pid for entry in entries}
    if len(left) != 1 or not is_whole or not complaints or job.stop or (job.hang and job.suspects != left):
        return
    # The table must be that of its own node, which it is not with one worker on each.
    widest = max((entry.size or 0 for entry in entries), default=0)
    firsts = {min(entry.ranks) - (entry.size or 0) for entry in entries}
    if widest and any(0 <= min(left) - first <= widest + 1 for first in firsts):
        yield Claim(
            cause="early-exit",
            kind="silent",
            summary=(
                f"{wording.capitalized(job.describe(left))} left with no error, while the other ranks still needed it."
            ),
            evidence=cite(complaints[:1], "a rank that was left behind") + last_progress(job.progress, left),
            ranks=left,
        )


def _left_nccl(job: Job) -> Iterator[Claim]:
    """Some ranks tore down their communicator with no error, while a progress bar stands short of its end."""
    rows = job.world_communicator.filter(pl.col("state").is_in(["destroyed", "aborted"]))
    bar = re.search(r"([0-9]+)/([0-9]+) \[", job.progress.latest.text) if job.progress.latest else None
    left = frozenset(rows["comm_rank"])
    if (
        job.finish
        or job.victims
        or job.has_failed
        or not job.progress.latest
        or not bar
        or not frozenset() < left < job.ranks
    ):
        return
    if int(bar[1]) < int(bar[2]):
        first = rows.row(0, named=True)
        yield Claim(
            cause="early-exit",
            kind="finished-first",
            summary=(
                f"{wording.capitalized(job.describe(left))} left with no error, while "
                f"{wording.name_ranks(job.ranks - left)} stood at step {bar[1]} of {bar[2]}."
            ),
            evidence=(
                Cited(job.progress.latest.place, "the last progress"),
                Cited(Place.of(first), "a rank leaves"),
            ),
            confidence="low",
            ranks=left,
        )
