"""Limits that the collector found tight. They are leads, and never the verdict."""

from collections import defaultdict
from collections.abc import Iterator

from stallscope.analyzer import wording
from stallscope.analyzer.facts.job import Job
from stallscope.analyzer.printed.events import Event
from stallscope.analyzer.rules.claims import Claim, cite, hosts_of


def find(job: Job) -> Iterator[Claim]:
    groups: dict[str, list[Event]] = defaultdict(list)
    for event in job.on("host-limit"):
        groups[event.message.id].append(event)
    for events in groups.values():
        message, hosts = events[0].message, hosts_of(events)
        yield Claim(
            cause=message.cause,
            kind=message.kind or "limit",
            summary=f"On {wording.some_of(hosts)}: {message.meaning}",
            evidence=cite(events),
            hosts=hosts,
            advice=(message.advice,) if message.advice else (),
            role="harmless" if job.finish else "contributing",
        )
