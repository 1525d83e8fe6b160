"""What else the input holds that looks alarming: victims' errors, harmless warnings, errors that were survived."""

from collections import defaultdict
from collections.abc import Iterator

from stallscope.analyzer import wording
from stallscope.analyzer.facts.job import Job
from stallscope.analyzer.printed.events import Event, printers
from stallscope.analyzer.result import Role
from stallscope.analyzer.rules.claims import Claim, cite
from stallscope.analyzer.who.torchrun import FIRST_FAILURE


def find(job: Job) -> Iterator[Claim]:
    for first in [event for event in job.on("exit") if event.message.id == FIRST_FAILURE and event.ranks][:1]:
        if first.ranks <= job.victim_ranks - job.suspects:
            summary = (
                f"torchrun reports {wording.name_ranks(first.ranks)} as failed, which is only the first exit "
                "on its node."
            )
            yield Claim(None, "first-exit", summary, cite([first]), ranks=first.ranks, role="consequence")
    groups: dict[tuple[str, Role], list[Event]] = defaultdict(list)
    for event in job.events:
        if role := _role(job, event):
            groups[event.message.id, role].append(event)
    for (message_id, role), events in groups.items():
        message, ranks = events[0].message, printers(events)
        meaning = "A Python exception was printed." if message.topic == "exception" else message.meaning
        survived = " The job went on." if role == "harmless" and message.role != "harmless" else ""
        by = f", from {wording.name_ranks(ranks)}" if ranks else ""
        summary = f"{meaning}{survived} ({wording.counted(sum(event.count for event in events), 'line')}{by})"
        yield Claim(None, message_id, summary, cite(events[:1]), ranks=ranks, role=role)


def _role(job: Job, event: Event) -> Role | None:
    if event.role == "harmless":
        return "harmless"
    if event.role in ("victim", "fault", "suspect") or event.topic in ("exception", "unknown-warning"):
        if job.outlived(event):
            # A rank that skips a batch after an error is a step out from then on.
            return "contributing" if event.role == "fault" and event.rank in job.suspects else "harmless"
        if event.role == "victim":
            return "consequence"
        return "contributing" if event.topic == "unknown-warning" else None
    return None
