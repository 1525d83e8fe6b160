"""Who was missing when, and what happened to each rank."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import polars as pl

from stallscope.analyzer.blame.nodes import Absence, Divergence
from stallscope.analyzer.diagnosis.judgement import Judged
from stallscope.analyzer.evidence import wait_graph
from stallscope.analyzer.explore.axis import Ruler
from stallscope.analyzer.explore.model import History, Mark, MarkKind, Period, RankRow, RankState, State
from stallscope.analyzer.explore.rank_states import UNKNOWN_RANK, RankStates
from stallscope.analyzer.records.events import Event
from stallscope.analyzer.records.locations import Location
from stallscope.analyzer.records.timeline_end import origin_of

_MOST_ROWS = 32
_MOST_PERIODS = 200
_MOST_WARNINGS = 2000


@dataclass(frozen=True)
class _Stall:
    """Everyone who is neither missing nor left out waits."""

    location: Location
    before: float  # seconds for which it had lasted by then
    after: float
    missing: frozenset[int]
    left_out: frozenset[int] = frozenset()
    since: Location | None = None  # the last progress before it
    began: Location | None = None  # by another source
    has_cleared: bool = False

    def state_of(self, rank: int, at_the_end: RankState | None) -> State:
        """A warning also lists a rank as missing that waits in another call."""
        if not self.has_cleared and (at_the_end == "diverged" or at_the_end == "skipped"):
            return at_the_end
        is_elsewhere = not self.has_cleared and at_the_end in ("waiting", "disconnected")
        return "missing" if rank in self.missing and not is_elsewhere else "waiting"


def of_ranks(job: Judged, found: RankStates) -> History:
    root = job.claim
    stalls = [*_alarms(job, found), *_of_the_graph(job, found)]
    happenings, late = _happenings(job, found), _late_waits(job, root.ranks)
    firsts = {kind: event.location for own in happenings.values() for kind, event in own.items()}
    waits = [stall.location for stall in stalls[-3:]] + [own[0][0] for own in late.values()][:1]
    ruler = Ruler(job, [*waits, *firsts.values()] or [mark.location for mark in job.output.progress.recent[-1:]])
    running, fates = _running(job, ruler), _fates(found)

    singled_out: dict[int, list[tuple[int, bool]]] = defaultdict(list)
    for number, stall in enumerate(stalls):
        for rank in stall.missing | stall.left_out:
            singled_out[rank].append((number, rank in stall.left_out))
    alike: dict[object, list[int]] = defaultdict(list)
    for rank in sorted(found.ranks):
        own_waits = rank if rank in late else None
        fate = frozenset(happenings.get(rank, ())), fates[rank]
        alike[rank in root.ranks, tuple(singled_out[rank]), fate, own_waits].append(rank)
    groups = sorted(alike.values(), key=lambda g: (g[0] not in root.ranks, -len(g), -len(singled_out[g[0]])))

    rows = []
    for group in sorted(groups[:_MOST_ROWS], key=lambda group: (group[0] not in root.ranks, group[0])):
        periods = [
            *_spanning(running[rank] for rank in group if rank in running),
            *_merged(_stalled(stalls, group[0], found.states.get(group[0]), ruler)),
            *(Period("late", end - cost, end) for at, cost in late.get(group[0], ()) if (end := _second(ruler, at))),
        ]
        rows.append(RankRow(tuple(group), tuple(periods), _marks(job, happenings.get(group[0], {}), ruler)))
    unnamed = [running[None]] if None in running else []
    if any(UNKNOWN_RANK in wait.ready for wait in found.waits):
        unnamed += _merged(_stalled(stalls, UNKNOWN_RANK, None, ruler))
    rows.append(RankRow((), tuple(unnamed), _marks(job, happenings.get(None, {}), ruler)))
    return History(
        ruler.axis,
        job.output.files.names[ruler.file] if ruler.axis == "lines" and ruler.file is not None else None,
        tuple(row for row in rows if row.ranks or row.periods or row.marks),
        tuple(sorted(rank for group in groups[_MOST_ROWS:] for rank in group)),
    )


def _fates(found: RankStates) -> dict[int, object]:
    """A row quotes its first rank's lines, so its ranks must have one state, one error, one stack and one exit code."""
    stacks = {rank: stack.where for rank, stack in found.stacks.items()}
    errors = {each.rank: each.signature for each in reversed(found.failures) if each.nature != "peer"}
    codes = {rank: (ended.signal, ended.status) for rank, ended in found.exits.items()}
    return {rank: (found.states.get(rank), stacks.get(rank), errors.get(rank), codes.get(rank)) for rank in found.ranks}


def _alarms(job: Judged, found: RankStates) -> Iterator[_Stall]:
    alarms = [alarm for alarm in job.case.reported.alarms[-_MOST_WARNINGS:] if alarm.missing]
    first_reporter = min((alarm.reporter for alarm in alarms), default=0)
    for alarm in alarms:
        # Any other reports for a process set, and says nothing of the ranks outside it.
        outside = frozenset() if alarm.reporter == first_reporter else found.ranks - alarm.missing
        yield _Stall(alarm.location, alarm.after_seconds, 0, alarm.missing, outside, has_cleared=alarm.has_cleared)


def _of_the_graph(job: Judged, found: RankStates) -> Iterator[_Stall]:
    hang = job.case.blame.hang
    if hang is None or not found.waits or not (hang.waiting.stood_still or isinstance(hang, Absence | Divergence)):
        return
    stalls, seconds = hang.waiting.stalls, hang.waiting.seconds or 0
    if warned := next((alarm for alarm in job.case.reported.alarms if alarm.missing and not alarm.has_cleared), None):
        # The timeline has the beginning of the wait that the warnings report.
        for span in job.output.timeline.negotiations[:1] if job.output.timeline else ():
            yield _Stall(warned.location, 0, 0, warned.missing, began=span.location)
        yield from (
            _Stall(s.location, 0, s.seconds or 0, warned.missing) for s in stalls if s.location.seconds is not None
        )
        return
    absent = wait_graph.heads(found.waits).intersection(found.states)
    absent |= hang.ranks if isinstance(hang, Absence) else frozenset()
    unknown = found.ranks - wait_graph.waiting(found.waits) - absent
    silence, latest = hang.waiting.silence, job.output.progress.latest.location if job.output.progress.latest else None
    signs = [stall.location for stall in stalls] + [peer_error.location for peer_error in hang.waiting.peer_errors]
    # A timeline or a dump has the beginning of a wait, and a timeout is printed at its end.
    if signs and not signs[0].line:
        yield _Stall(signs[0], 0, seconds, absent, unknown)
    if end := next((location for location in signs if location.line), None):
        yield _Stall(end, seconds, 0, absent, unknown, latest)
    if not signs and (start := silence.since if silence else latest):
        yield _Stall(start, 0, silence.seconds if silence else 0, absent, unknown)


def _stalled(stalls: list[_Stall], rank: int, at_the_end: RankState | None, ruler: Ruler) -> Iterator[Period]:
    previous: tuple[float, _Stall] | None = None
    for stall in stalls:
        if (at := ruler.at(stall.location)) is None or rank in stall.left_out:
            continue
        state = stall.state_of(rank, at_the_end)
        if stall.began:
            if (began := _second(ruler, stall.began)) is not None and began < at:
                yield Period(state, began, at)
            continue
        if ruler.axis == "lines":
            is_repeat = previous is not None and previous[1].missing == stall.missing
            since = previous[0] if previous and is_repeat else stall.since and ruler.at(stall.since)
            yield Period(state, since if since and since < at else at - 1, at)
        elif stall.since and ruler.is_estimate(stall.location):  # it stands at the last time before the wait
            yield Period(state, at, at + stall.before)
        else:
            yield Period(state, at - stall.before, at + stall.after)
        previous = at, stall


def _merged(periods: Iterable[Period]) -> list[Period]:
    """A check comes a little after its threshold, so periods that nearly touch are one."""
    merged: list[Period] = []
    for period in sorted(periods, key=lambda period: period.begin):
        last = merged[-1] if merged else None
        if last and last.state == period.state and period.begin - last.end <= 0.1 * (period.end - period.begin):
            merged[-1] = replace(last, end=max(last.end, period.end))
        else:
            merged.append(period)
    return merged[-_MOST_PERIODS:]


def _spanning(periods: Iterable[Period]) -> list[Period]:
    ends = [end for period in periods for end in (period.begin, period.end)]
    return [Period("running", min(ends), max(ends))] if ends else []


def _running(job: Judged, ruler: Ruler) -> dict[int | None, Period]:
    seen: dict[int | None, list[float]] = defaultdict(list)
    for mark in (*job.output.progress.first, *job.output.progress.recent):
        if (at := ruler.at(mark.location)) is not None:
            seen[mark.rank if job.roster.processes.tags_are_ranks else None].append(at)
    if job.output.timeline:  # every rank took part in what the timeline shows as done
        still_open = min((span.begin for span in job.output.timeline.open_spans), default=job.output.timeline.last_ts)
        stretch = (origin_of(job.output.run, job.output.timeline.file), still_open)
        ends = [_second(ruler, Location(job.output.timeline.file, None, "", seconds=ts / 1e6)) for ts in stretch]
        for rank in job.output.timeline.ranks:
            seen[rank] += [end for end in ends if end is not None]
    return {rank: Period("running", min(times), max(times)) for rank, times in seen.items() if times}


def _second(ruler: Ruler, location: Location) -> float | None:
    return None if ruler.axis == "lines" else ruler.at(location)


def _late_waits(job: Judged, culprits: frozenset[int]) -> dict[int, list[tuple[Location, float]]]:
    """Where each wait for a slow culprit ended, and its seconds. In a long run, close waits are one."""
    late: dict[int, list[tuple[Location, float]]] = defaultdict(list)
    if job.output.timeline and job.case.facts.measured and job.case.facts.measured.late:
        costs = job.case.facts.measured.costs.filter(
            pl.col("rank").is_in(sorted(job.case.facts.measured.late.ranks & culprits)[:_MOST_ROWS])
        )
        length = job.output.timeline.last_ts - origin_of(job.output.run, job.output.timeline.file)
        stretch = pl.col("end") // (length // _MOST_PERIODS + 1)
        joined = costs.group_by("rank", stretch=stretch).agg(
            pl.col("end").max(), begin=(pl.col("end") - pl.col("cost")).min()
        )
        for rank, begin, end in joined.sort("rank", "end").select("rank", "begin", "end").iter_rows():
            late[rank].append((Location(job.output.timeline.file, None, "", seconds=end / 1e6), (end - begin) / 1e6))
    return late


def _happenings(job: Judged, ranks: RankStates) -> dict[int | None, dict[MarkKind, Event]]:
    """Each rank's first event of each kind, or the one that the verdict cites."""
    root = job.claim
    cited = {each.location for each in root.evidence}
    found: dict[int | None, dict[MarkKind, Event]] = defaultdict(dict)
    peer_errors = {each.location for each in ranks.failures if each.nature == "peer"}
    owned = {each.location for each in ranks.failures if each.rank is not None}
    events = [event for event in job.output.events.all if event.rank is not None or event.location not in owned]
    events += (each.event for each in ranks.failures if each.rank is not None)
    for event in sorted(events, key=lambda event: event.location not in cited):
        kind = "peer-error" if event.location in peer_errors else _kind(event)
        if kind and (event.role != "host" or event.location in cited):
            is_culprits = event.location in cited and kind in ("oom", "error") and root.ranks
            owners = [event.rank] if event.rank is not None else root.ranks if is_culprits else [None]
            for rank in owners if kind != "stop" else [None]:
                found[rank if rank in ranks.ranks else None].setdefault(kind, event)
    for rank, ended in ranks.exits.items():
        found[rank]["exit"] = ended.event
    of_ranks = {ended.location for ended in ranks.exits.values()}
    for ended in job.case.facts.exits:
        if ended.ranks.isdisjoint(ranks.ranks) and ended.location not in of_ranks:
            found[None].setdefault("exit", ended.event)
    return found


def _kind(event: Event) -> MarkKind | None:
    if event.role in ("fault", "suspect", "survivable", "host") or event.is_about("exception"):
        return "oom" if event.message.cause in ("gpu-oom", "host-oom") else "error"
    return "stop" if event.role == "stop" else "peer-error" if event.role == "victim" else None


def _marks(job: Judged, events: dict[MarkKind, Event], ruler: Ruler) -> tuple[Mark, ...]:
    return tuple(
        Mark(kind, ruler.at(event.location), ruler.is_estimate(event.location), job.output.evidence(event.location))
        for kind, event in events.items()
    )
