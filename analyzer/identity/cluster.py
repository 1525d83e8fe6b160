"""Bring what the scheduler knows into the job's terms: its own rows of sacct, and pods for nodes."""

from collections import defaultdict
from collections.abc import Sequence

from msgspec.structs import replace

from stallscope.analyzer.records import fields
from stallscope.analyzer.records.events import Event, about
from stallscope.analyzer.records.locations import Location
from stallscope.parsers.intake.job_ids import slurm_id


def without_other_jobs(
    events: list[Event], file_names: Sequence[str], has_a_log: bool
) -> tuple[list[Event], list[Location]]:
    """The events without sacct's rows of other jobs, and the places of those rows.

    This job is the one that the input names, or else the only one. Without a log it is the last.
    """
    if not (ids := [event.size for event in about(events, "accounting")]):
        return events, []
    named = fields.job_numbers((event for event in events if not event.is_about("accounting")), file_names)
    is_anothers = any("_" not in found for name in file_names if (found := slurm_id(name)))
    otherwise = None if has_a_log and (is_anothers or len(set(ids)) > 1) else ids[-1]
    own = next((each for each in reversed(ids) if each in named), otherwise)
    others = [event.location for event in about(events, "accounting") if event.size != own]
    return [event for event in events if not event.is_about("accounting") or event.size == own], others


def job_id(events: list[Event]) -> str | None:
    """Slurm's, if its notices name one job."""
    ids = {found[1] for event in events if event.role == "stop" and (found := fields.cancelled(event))}
    return ids.pop() if len(ids) == 1 else None


def with_pods(events: list[Event]) -> tuple[list[Event], dict[str, str]]:
    """A job's lines name pods and the kernel's name nodes. Gives all in terms of pods, and each pod's node."""
    if not about(events, "pod"):
        return events, {}
    nodes: dict[str, str] = {}
    described: dict[int, str | None] = {}
    placed = []
    for event in events:
        if event.is_about("cluster.pod-name"):
            described[event.location.file] = event.detail
        pod = event.host or (event.detail if event.is_about("pod") else None) or described.get(event.location.file)
        if event.is_about("pod") and pod and event.code:
            nodes[pod] = event.code
        is_status = event.is_about("pod") or event.is_about("memory.container")
        placed.append(replace(event, host=pod) if is_status and event.role != "context" else event)
    pods: dict[str | None, list[str]] = defaultdict(list)
    for pod, node in nodes.items():
        pods[node.partition(".")[0]].append(pod)
    return [
        replace(event, host=pods[event.host][0]) if event.role == "host" and len(pods[event.host]) == 1 else event
        for event in placed
    ], nodes
