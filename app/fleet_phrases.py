"""Wording of the view of many jobs, which every format shares."""

from collections.abc import Mapping

from stallscope.analyzer.fleet.hosts import Drain
from stallscope.analyzer.fleet.incidents import Cost, Incident, Totals
from stallscope.analyzer.wording import amount, counted, some_of
from stallscope.app import phrases

COST_HEADINGS = ("GPU-hours", "Hung", "Since checkpoint")
UNKNOWN = "?"
INCIDENT_ORDER = "Faults that need a host drained come first, then those with the most failed jobs."


def costs(cost: Cost) -> tuple[str, str, str]:
    """A `+` marks a sum that lacks some jobs."""
    hours, hung, unsaved = (
        UNKNOWN if each is None else amount(each)
        for each in (cost.gpu_hours, cost.hung_gpu_hours, cost.gpu_hours_since_checkpoint)
    )
    return hours + "+" * bool(cost.jobs_without_gpu_hours and cost.gpu_hours is not None), hung, unsaved


def the_rest(totals: Totals, unreadable: int) -> str:
    others = {
        "finished": totals.finished,
        "had a problem but did not fail": totals.troubled,
        "had an unknown outcome": totals.unknown,
        "could not be read": unreadable,
    }
    said = ", ".join(f"{count:,} {what}" for what, count in others.items() if count)
    sentences = [f"Of the others, {said}."] * bool(said)
    lost = {"spent hung": totals.hung_gpu_hours, "since the last checkpoint": totals.gpu_hours_since_checkpoint}
    if known := " and ".join(f"{amount(hours)} {how}" for how, hours in lost.items() if hours):
        sentences.append(f"GPU-hours: {known}.")
    if totals.jobs_without_gpu_hours:
        sentences.append(f"The cost of {counted(totals.jobs_without_gpu_hours, 'failed job')} is not known.")
    return " ".join(sentences)


SACCT = "sacct -P -S now-7days -o jobid,jobname,user,state,exitcode,start,end,elapsed,nodelist,alloctres"


def how_to_get_costs(totals: Totals) -> str:
    return f"To see GPU-hours and hosts, add a file with the output of `{SACCT}`." * (
        2 * totals.jobs_without_gpu_hours > totals.failed
    )


def fault(incident: Incident) -> str:
    is_named = incident.signature.startswith(f"{incident.cause} (") or incident.cause == "rank-crash"
    return "not fatal: " * (not incident.failed) + f"{incident.cause}: " * (not is_named) + incident.signature


def seen(incident: Incident) -> str:
    return phrases.days(incident.first_seen, incident.last_seen) if incident.first_seen and incident.last_seen else ""


def drained(drain: Drain, names: Mapping[str, str]) -> str:
    gpus = some_of(map(phrases.gpu, drain.gpus))
    said = f"{some_of(drain.faults)}{f' on {gpus}' * bool(gpus)}. Jobs: {some_of(map(names.__getitem__, drain.paths))}."
    return said + f" {counted(drain.finished_since, 'later job')} finished on it." * bool(drain.finished_since)
