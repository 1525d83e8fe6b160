"""What the collector saw between its two snapshots: ranks stopped, blocked, idle or busy, and limits that are tight."""

from collections import defaultdict
from collections.abc import Iterator

from msgspec.structs import replace

from stallscope.analyzer import wording
from stallscope.analyzer.evidence.common import Facts
from stallscope.analyzer.evidence.model import Anomaly, Observation, Reported, Stall, Strength
from stallscope.analyzer.records import fields
from stallscope.analyzer.records.events import Event, cite, hosts_of, printers
from stallscope.analyzer.records.output import Output

_BUSY_PERCENT = 20
_NOTE = "its state in two snapshots"


def read(output: Output, facts: Facts, reported: Reported) -> None:
    reported.anomalies += _tight_limits(output.events.about("host-limit"))
    reported.ended_by_run = next((event.location for event in output.events.about("collector.ended-a-hang")), None)
    seen = output.events.about("process")
    if not (facts.failures or reported.stalls):  # the job's own words say more
        for event in output.events.about("no-progress")[:1]:
            seconds = float(event.size or 0) * (60 if event.code == "min" else 1)
            folder = next((each.detail for each in output.events.about("live-report")), None)
            stall = Stall(event.location, "run", seconds, shows="no-progress", collected_in=folder)
            alive = printers(each for each in seen if "Z" not in (each.code or ""))
            reported.stalls.append(replace(stall, all_are_alive=len(alive) == facts.roster.world_size))
    stopped = [event for event in seen if event.code == "T,T"]
    blocked = [event for event in seen if event.code == "D,D" and fields.moved_no_data(event)]
    if stopped and len(stopped) < len(seen):
        what = "had been stopped, by a signal or a debugger"
        reported.observations.append(_seen(stopped, "straggler", "frozen", what, "Resume it with `kill -CONT PID`."))
    elif on_a_mount := [event for event in blocked if fields.waits_on_a_mount(event)]:
        what, step = (
            "was blocked on a network file system, and moved no data",
            "Check that the network mounts of that host respond.",
        )
        reported.observations.append(_seen(on_a_mount, "storage", "blocked-io", what, step))
    elif blocked and len(blocked) < len(seen):
        reported.observations.append(_seen(blocked, "straggler", "blocked-io", "was blocked in the kernel (state D)"))
    else:
        reported.anomalies += _pace(seen)


def _seen(events: list[Event], cause: str, kind: str, what: str, *advice: str) -> Observation:
    evidence, hosts = cite(events, _NOTE), hosts_of(events)
    return Observation(
        kind, printers(events), what, evidence, Strength.RECORDED, hosts=hosts, advice=advice, cause=cause
    )


def _pace(seen: list[Event]) -> Iterator[Anomaly]:
    for event in seen:
        if event.rank is not None and (percent := fields.cpu_percent(event)):
            is_busy = int(percent) >= _BUSY_PERCENT
            meaning = "it is slow, or in a busy loop" if is_busy else "it waits, and does not compute"
            what = f"Rank {event.rank} used {percent}% of a core between two snapshots: {meaning}."
            kind = "busy" if is_busy else "idle"
            yield Anomaly(None, kind, what, cite([event], _NOTE), printers([event]), only_if_absent=True)


def _tight_limits(limits: list[Event]) -> Iterator[Anomaly]:
    groups: dict[str, list[Event]] = defaultdict(list)
    for event in limits:
        groups[event.message.id].append(event)
    for events in groups.values():
        message, hosts = events[0].message, hosts_of(events)
        what, advice = f"On {wording.some_of(hosts)}: {events[0].meaning}", events[0].advice
        yield Anomaly(message.cause, message.kind or "limit", what, cite(events), hosts=hosts, advice=advice)
