"""What the job cost. The scheduler's record counts before the log, and what neither says stays unknown."""

from collections.abc import Iterator
from datetime import UTC, datetime

import polars as pl
from msgspec import Struct

from stallscope.analyzer.blame.nodes import Death, Error, HostFault
from stallscope.analyzer.diagnosis import reached
from stallscope.analyzer.diagnosis.judgement import Judged
from stallscope.analyzer.records import allocation, fields
from stallscope.analyzer.records.allocation import Allocation
from stallscope.analyzer.records.locations import HAS_A_STAMP, Location, may_be_a_zone, printed_by_date
from stallscope.analyzer.result import Accounting
from stallscope.parsers.lines.signs import has

_ONE_ZONE_SECONDS = 1500  # zones are at least half an hour apart


class _Span(Struct, frozen=True):
    first: Location
    last: Location

    def since(self, location: Location | None) -> float | None:
        seconds = location.seconds_until(self.last) if location else None
        return seconds if seconds is not None and seconds >= 0 else None


def of(attempts: list[Judged], chosen: Judged) -> Accounting:
    began = max(each.number for each in attempts if each.output.start.reason in ("start", "new-run"))
    own, given = attempts[began:], allocation.of(chosen.output.run)
    span = _span(own) or _between_dates(own)
    logged = (span.since(span.first) or None) if span else None
    elapsed = logged if given.seconds is None else given.seconds
    gpus = given.gpus if given.scheduler == "slurm" else max(given.gpus or 0, _gpus_in_use(chosen) or 0)
    gpus, nodes = gpus or _gpus_in_use(chosen), chosen.roster.nodes
    saved = span.since(reached.last_checkpoint([each.output for each in own])) if span else None
    unlogged = _after_the_log(span, given)
    hung = _hung(own[-1], span, unlogged)
    return Accounting(
        scheduler=given.scheduler or ("kubernetes" if nodes else None),
        source=None if elapsed is None else "log" if given.seconds is None else "scheduler",
        job_id=given.job_id,
        name=given.name,
        user=given.user,
        hosts=tuple(sorted(given.hosts or {nodes.get(host, host) for host in chosen.roster.processes.hosts})),
        gpus=gpus,
        started=_written(given.started or (_time(span.first) if span and logged else None)),
        ended=_written(given.ended or (_time(span.last) if span else None)),
        elapsed_seconds=_rounded(elapsed),
        hung_seconds=_rounded(hung and min(hung, given.seconds or hung)),
        seconds_since_checkpoint=_rounded(None if saved is None else saved + unlogged),
        gpu_hours=round(gpus * elapsed / 3600, 4) if gpus and elapsed is not None else None,
    )


def _gpus_in_use(job: Judged) -> int | None:
    """A rank has a GPU to itself, where it is seen to use one at all."""
    output = job.output
    has_nccl = not output.tables["communicators"].is_empty() or (output.tables["calls"]["backend"] == "nccl").any()
    is_seen = has_nccl or output.events.are_from("nccl", "cuda") or job.claim.cause in ("gpu-oom", "gpu-fault")
    is_seen = is_seen or output.tables["activity"].select(has("gpu").any()).item()
    return job.roster.world_size if is_seen and job.claim.cause != "gpu-binding" else None


def _span(attempts: list[Judged]) -> _Span | None:
    """From the first time that the job printed to the last, on one clock."""
    locations = [
        location
        for each in attempts
        for location in _locations(each)
        if (stamp := location.stamp) and stamp[0] != "dateless"
    ]
    latest = attempts[-1].output.progress.latest
    anchor = latest.location if latest and latest.location in locations else next(iter(locations), None)
    timed = [(s, location) for location in locations if anchor and (s := anchor.seconds_until(location)) is not None]
    if not timed:
        return None
    notices = {e.location for each in attempts for e in each.output.events.in_role("stop") if fields.cancelled(e)}
    own = [each for each in timed if each[1] not in notices] or timed
    (start, first), (end, last) = min(own, key=lambda each: each[0]), max(own, key=lambda each: each[0])
    for seconds, location in timed:
        if seconds > end and not may_be_a_zone(seconds - end):
            end, last = seconds, location
    files = {location.file for _, location in timed}
    for row in attempts[0].output.tables["opening"].iter_rows(named=True):
        early = anchor.seconds_until(location := Location.of(row)) if anchor and row["file"] in files else None
        if early is not None and start - _ONE_ZONE_SECONDS < early < start:  # or it is another's date
            start, first = early, location
    return _Span(first, last)


def _between_dates(attempts: list[Judged]) -> _Span | None:
    """A script that calls `date`, around a job that stamps nothing."""
    tables = attempts[0].output.tables["opening"], attempts[-1].output.tables["activity"]
    rows = pl.concat(each.select("file", "line", "quote") for each in tables)
    times = printed_by_date(rows)
    if times["file"].n_unique() != 1 or attempts[-1].output.events.in_role("host"):
        return None
    return _Span(Location.of(times.row(0, named=True)), Location.of(times.row(-1, named=True)))


def _locations(job: Judged) -> Iterator[Location]:
    """In the files that the job wrote. The kernel's and nvidia-smi's go on before and after it."""
    output = job.output
    marks = [*output.progress.first, *output.progress.recent]
    events = [event for event in output.events.all if event.role != "host"]
    files = {mark.location.file for mark in marks} | {
        e.location.file for e in events if e.role not in ("context", "harmless")
    }
    files -= {event.location.file for event in output.events.in_role("host")} - {mark.location.file for mark in marks}
    ends = [each.location for each in (*marks[:1], *filter(None, [output.progress.latest]))]
    yield from (location for location in ends + [event.location for event in events] if location.file in files)
    yield from (alarm.location for alarm in job.case.reported.alarms)
    # Only a time at the start of a line is that of its printing.
    own = output.tables["activity"].select("file", "line", "quote", "time", "utc", "signs")
    own = own.filter(pl.col("file").is_in(files), ~has("late-date"))
    by_line, by_time = own.filter(HAS_A_STAMP, pl.col("time").is_null()), own.drop_nulls("time").sort("time")
    yield from (Location.of(rows.row(end, named=True)) for rows in (by_line, by_time) if len(rows) for end in (0, -1))


def _after_the_log(span: _Span | None, given: Allocation) -> float:
    """How long the job held its GPUs after its last line, if the scheduler is seen to be on the log's clock."""
    first, last = (_time(span.first), _time(span.last)) if span else (None, None)
    if not (first and last and given.started and given.ended and first.tzinfo == last.tzinfo == given.ended.tzinfo):
        return 0
    is_one_clock = (
        given.started.tzinfo == first.tzinfo and abs((first - given.started).total_seconds()) < _ONE_ZONE_SECONDS
    )
    return max(0, (given.ended - last).total_seconds()) if is_one_clock else 0


def _hung(job: Judged, span: _Span | None, unlogged: float) -> float | None:
    blame, facts = job.case.blame, job.case.facts
    silence = facts.silence
    if job.attempt.outcome == "completed":
        return 0
    if silence and silence.is_a_hang and silence.may_be_a_time_zone:
        return None
    if job.attempt.outcome == "hung" or (blame.hang and blame.hang.waiting.stood_still):
        latest = facts.progress.latest
        since = span.since(latest.location) if span and latest else None
        waited = blame.hang.waiting.seconds if blame.hang else None
        longest = max(filter(None, [since, waited]), default=None)
        return longest and longest + unlogged
    if silence:
        return silence.seconds if silence.is_a_hang else None if silence.is_unusual else 0
    return 0 if isinstance(blame.root, Error | Death | HostFault) and unlogged < _ONE_ZONE_SECONDS else None


def _time(location: Location) -> datetime | None:
    return location.time.replace(tzinfo=UTC) if location.time and location.is_utc else location.time


def _written(time: datetime | None) -> str | None:
    return time.isoformat(timespec="seconds") if time else None


def _rounded(seconds: float | None) -> float | None:
    return None if seconds is None else round(float(seconds), 1)
