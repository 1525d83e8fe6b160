"""A catalogued error that training did not outlive. Of several, the first to be printed is the cause."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from stallscope.analyzer import wording
from stallscope.analyzer.blame import attribution
from stallscope.analyzer.facts.job import Job
from stallscope.analyzer.printed.events import Event
from stallscope.analyzer.rules import advice, majority
from stallscope.analyzer.rules.claims import Cited, Claim, cite, hosts_of
from stallscope.analyzer.rules.setup_oddities import gpu_oddities

_SIBLINGS_THAT_SHOW_SHARING = 3


def faults(job: Job) -> Iterator[Claim]:
    groups = _by_cause(job, "fault")
    # Broken hardware makes other errors, and is never made by them.
    for events in sorted(groups, key=lambda group: group[0].message.cause != "gpu-fault"):
        claim = _claim(job, events)
        is_sure = events[0].message.sure and (len(groups) == 1 or events[0].message.cause == "gpu-fault")
        claim = majority.refined(job, replace(claim, confidence="high" if is_sure else "medium"), events)
        yield _shared_gpu(job, claim, events)
    if job.timeline and job.timeline.mismatch and not groups and not job.finish:
        summary = "Horovod refused a collective because the ranks disagree about its shape, type, device or root."
        evidence = (Cited(job.timeline.mismatch, "the log of any rank has the details"),)
        yield Claim("shape-mismatch", "refused", summary, evidence)


def suspects(job: Job) -> Iterator[Claim]:
    """Errors that a dead peer causes too. They count once the rules have found no such peer."""
    groups = _by_cause(job, "suspect")
    # "The call failed" says less than the WARN line behind it.
    for events in sorted(groups, key=lambda group: group[0].message.kind == "nccl-init"):
        claim = _claim(job, events)
        if (
            events[0].topic == "connection"
            and not job.communicators.is_empty()
            and not job.progress.began_before(events[0].place)
        ):
            summary = f"{claim.summary} No training step had been printed, so the set-up is the likelier reason."
            claim = replace(claim, cause="network-config", summary=summary)
        elif events[0].message.kind == "unreachable" and job.progress.began_before(events[0].place):
            claim = replace(claim, confidence="low")
        yield claim


def _by_cause(job: Job, role: str) -> list[list[Event]]:
    groups: dict[str | None, list[Event]] = defaultdict(list)
    for event in job.in_role(role):
        if not job.is_aftermath(event) and (not job.outlived(event) or attribution.died_of(job, event)):
            groups[event.message.cause].append(event)
    ordered = list(groups.values())
    if all(group[0].place.time for group in ordered) and len({group[0].place.file for group in ordered}) > 1:
        ordered.sort(key=lambda group: group[0].place.time or 0)
    return ordered


def _claim(job: Job, events: list[Event]) -> Claim:
    message = next((event.message for event in events if event.message.sure), events[0].message)
    ranks = attribution.ranks_behind(job, events) if message.blames == "rank" else frozenset()
    hosts = hosts_of(event for event in events if event.message.blames != "nobody")
    subject = wording.capitalized(job.describe(ranks)) if ranks else f"On {wording.some_of(hosts)}" if hosts else ""
    steps = [event.message.advice for event in events if event.message.advice]
    if message.cause == "network-config" and message.kind in ("interface", "unreachable", "nccl-init"):
        steps.append(advice.NAME_TORCH_INTERFACES if job.is_pytorch else advice.NAME_INTERFACES)
    return Claim(
        cause=message.cause,
        kind=message.kind or "error",
        summary=f"{subject}: {message.meaning}" if subject else message.meaning,
        evidence=cite(event for event in events if event.message is message),
        ranks=ranks,
        hosts=hosts,
        advice=tuple(dict.fromkeys(steps)),
        otherwise="consequence",
    )


def _shared_gpu(job: Job, claim: Claim, events: list[Event]) -> Claim:
    """Memory ran out because other ranks sit on the same GPU."""
    if claim.cause != "gpu-oom":
        return claim
    for oddity in gpu_oddities(job):
        if oddity.cause == "gpu-binding" and (not oddity.ranks or claim.ranks <= oddity.ranks):
            summary = f"{claim.summary} {oddity.summary}"
            evidence = claim.evidence + oddity.evidence
            return replace(oddity, summary=summary, evidence=evidence, ranks=frozenset(), role="root-cause")
    siblings = max(len(re.findall(r"Process [0-9]+ has", event.text)) for event in events)
    if siblings < _SIBLINGS_THAT_SHOW_SHARING:
        return claim
    summary = f"GPU memory ran out because {siblings} processes use the same GPU."
    return replace(claim, cause="gpu-binding", kind="same-gpu", summary=summary, confidence="medium", ranks=frozenset())
