"""Something is odd about a GPU or a host. It is the cause if a measurement or an error points at the same place."""

from collections.abc import Iterator
from dataclasses import astuple, replace

from stallscope.analyzer.facts.host_trouble import troubles
from stallscope.analyzer.facts.job import Job
from stallscope.analyzer.rules.claims import Claim, cite
from stallscope.analyzer.rules.host_differences import host_oddities
from stallscope.analyzer.rules.setup_oddities import gpu_oddities
from stallscope.analyzer.rules.slow_rank import late_claim

_SLOWDOWNS = ("thermal-slowdown", "power-brake", "hardware-slowdown")
_SLOWS_A_RANK = (*_SLOWDOWNS, "same-gpu", "shared-gpu", "cross-socket", "other-gpu-model", "other-transport")
_STOPS_CONNECTIONS = ("same-gpu", "other-transport", "other-interface", "nccl")
_TRANSFER_BOUND_SHARE = 0.5


def behind_an_error(job: Job) -> Iterator[Claim]:
    """NCCL fails to connect before any training, and a GPU is shared or one host is set up differently."""
    errors = [event for event in job.in_role("suspect") + job.victims if "nccl" in event.message.id]
    if not errors or job.finish or job.progress.began_before(errors[0].place):
        return
    for oddity in (*gpu_oddities(job), *host_oddities(job)):
        if oddity.kind in _STOPS_CONNECTIONS:
            summary = f"{oddity.summary} NCCL then failed to connect."
            yield replace(
                oddity,
                summary=summary,
                evidence=oddity.evidence + cite(errors[:1]),
                ranks=frozenset(),
                role="root-cause",
            )


def behind_slowness(job: Job) -> Iterator[Claim]:
    slow = late_claim(job, job.measured, job.late) if job.measured and job.late else None
    throttled = [trouble.claim for trouble in troubles(job) if trouble.claim.kind in _SLOWDOWNS]
    for oddity in throttled:
        yield from _explains(oddity, slow)
    for oddity in (*gpu_oddities(job), *host_oddities(job)):
        yield from _explains(oddity, slow) or _transfer_bound(job, oddity) or [oddity]


def _explains(oddity: Claim, slow: Claim | None) -> list[Claim]:
    """The late ranks are exactly those that it affects. Hardware does not come and go every so many steps."""
    if slow is None or slow.role != "root-cause" or slow.kind == "periodic":
        return []
    if oddity.kind not in _SLOWS_A_RANK or oddity.ranks != slow.ranks:
        return []
    what = oddity.summary.partition(" It does not fit")[0]
    explained = replace(oddity, summary=f"{slow.summary} {what}", evidence=slow.evidence + oddity.evidence)
    return [
        replace(
            explained,
            confidence="medium",
            role="root-cause",
            otherwise="contributing",
            usual_advice=oddity.cause != "straggler",
        )
    ]


def _transfer_bound(job: Job, oddity: Claim) -> list[Claim]:
    if (
        oddity.kind not in ("sockets", "other-transport")
        or not job.measured
        or job.has_failed
        or job.hang
        or job.victims
    ):
        return []
    split = job.measured.timing.split
    share = split.transfer_ms / sum(astuple(split))
    if share < _TRANSFER_BOUND_SHARE:
        return []
    summary = f"Transfers take {share:.0%} of each step. {oddity.summary}"
    return [replace(oddity, summary=summary, ranks=frozenset(), role="root-cause", otherwise="contributing")]
