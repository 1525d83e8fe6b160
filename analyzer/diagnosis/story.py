"""The incident in time order: last progress, first fault, first stall, shutdown."""

from collections.abc import Iterator
from datetime import datetime

from msgspec import Struct

from stallscope.analyzer import wording
from stallscope.analyzer.diagnosis.clock import Clock
from stallscope.analyzer.diagnosis.judgement import Judged
from stallscope.analyzer.records.locations import CLOCK_SKEW_SECONDS, NO_FILE, Location
from stallscope.analyzer.result import Moment, Story

# `dmesg -T` computes its dates from the time of boot, and drifts.
_KERNEL_SKEW_SECONDS = 60


class _Entry(Struct, frozen=True):
    text: str
    location: Location
    time: datetime | None
    clock: str | int | None  # the host or rank whose clock stamped it
    skew: float


def tell(job: Judged) -> Story:
    clock = Clock(job)
    printers = {event.location: event for event in job.output.events.all}
    ordered: list[_Entry] = []
    for text, location, rank in _moments(job):
        event = printers.get(location)
        rank = event.rank if event and event.role != "host" else rank
        process = job.roster.processes.by_rank.get(rank) if rank is not None else None
        host = (event.host if event else None) or (process.host if process else None)
        skew = _KERNEL_SKEW_SECONDS if event and event.role == "host" else CLOCK_SKEW_SECONDS
        entry = _Entry(text, location, clock.time_of(location), host or rank, skew)
        if all(location != known.location for known in ordered):
            ordered.insert(next((n for n, known in enumerate(ordered) if _precedes(entry, known)), len(ordered)), entry)
    unplaced = [clock.why_unplaced(entry.location) for entry in ordered if entry.time is None]
    return Story(
        moments=tuple(
            Moment(
                entry.time.isoformat(timespec="seconds") if entry.time else None,
                entry.text,
                *job.output.files.locate(entry.location.file, entry.location.line),
                order_is_known=number == 0 or _precedes(ordered[number - 1], entry),
            )
            for number, entry in enumerate(ordered)
        ),
        clock="utc" if clock.is_utc else "local",
        utc_offset_minutes=None if clock.utc_offset is None else round(clock.utc_offset.total_seconds() / 60),
        notes=tuple(dict.fromkeys(unplaced)) if len(ordered) > 1 else (),
    )


def _precedes(one: _Entry, other: _Entry) -> bool:
    """Beyond doubt: two hosts' events are never ordered by less than their clocks may differ."""
    same_clock = one.clock is not None and one.clock == other.clock and one.skew == other.skew
    if one.time and other.time and one.time != other.time:
        gap = (other.time - one.time).total_seconds()
        # A launcher's stamp has whole seconds only.
        resolution = 0 if one.time.microsecond and other.time.microsecond else 1
        if abs(gap) >= resolution if same_clock else abs(gap) > max(one.skew, other.skew):
            return gap > 0
    on_two_hosts = isinstance(one.clock, str) and isinstance(other.clock, str) and not same_clock
    if one.location.file != other.location.file or (on_two_hosts and one.time and other.time):
        return False
    return (one.location.line or one.location.seconds or 0) < (other.location.line or other.location.seconds or 0)


def _moments(job: Judged) -> Iterator[tuple[str, Location, int | None]]:
    """In their usual order, which stands where the input shows no other. Each has the rank that recorded it."""
    root, hang, finish = job.claim, job.case.blame.hang, job.case.finish
    if (latest := job.output.progress.latest) and not finish:
        yield "Last progress line", latest.location, latest.rank
    cited = {each.location for each in root.evidence}
    errors = (
        e
        for e in job.output.events.all
        if e.role in ("fault", "suspect", "survivable", "host") or e.is_about("exception")
    )
    if fault := next((event for event in errors if event.location in cited), None):
        yield f"First fault: {root.cause}", fault.location, None
    if hang and hang.waiting.stalls and job.output.timeline and job.output.timeline.negotiations:
        yield "Ranks begin to wait", job.output.timeline.negotiations[0].location, 0
    if job.case.reported.alarms:
        first, last = job.case.reported.alarms[0], job.case.reported.alarms[-1]
        missing = f", missing {wording.name_ranks(first.missing)}" if first.missing else ""
        yield f"First stall warning{missing}", first.location, first.reporter
        yield (
            "Horovod shuts the stalled job down" if last.ends_the_job else "Last stall warning",
            last.location,
            last.reporter,
        )
    for stall in hang.waiting.stalls[:1] if hang and not job.case.reported.alarms and not job.output.timeline else ():
        what = "First timeout in a collective" if stall.location.line else "Ranks begin to wait"
        yield "stallscope run sees a hang" if stall.shows == "no-progress" else what, stall.location, None
    snapshots = (gpu for rank in sorted(root.ranks)[:1] if (gpu := job.roster.gpus.of_rank(rank)) and gpu.location.time)
    for gpu in snapshots:
        yield f"nvidia-smi snapshot of {gpu.label}", gpu.location, min(gpu.ranks)
    for peer_error in hang.waiting.peer_errors[:1] if hang else ():
        yield "First timeout or lost connection", peer_error.location, None
    if job.case.facts.stop:
        yield "The job is ended from outside", job.case.facts.stop.location, None
    for ended in job.case.facts.exits[:1]:
        is_first = len({each.location.file for each in job.case.facts.exits}) == 1
        yield (
            ("First exit" if is_first else "An exit") + (f": {wording.name_ranks(ended.ranks)}" if ended.ranks else ""),
            ended.event.location,
            None,
        )
    if finish and finish.file != NO_FILE:
        yield "The job finishes", finish, None
