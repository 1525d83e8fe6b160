"""The little of a diagnosis that a view of thousands of jobs needs."""

import re
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Literal, Self

from stallscope.analyzer.diagnosis.judgement import NO_FAULT
from stallscope.analyzer.result import Accounting, Confidence, Diagnosis, Evidence, GpuId, Outcome
from stallscope.analyzer.wording import name_ranks, shortened, some_of

State = Literal["failed", "troubled", "finished", "unknown"]  # a troubled job has a fault, and did not fail of it
# A rank that evaluates or saves is late by the script's design, on whichever host it runs.
_BY_DESIGN = ("evaluation", "checkpoint", "periodic")
_HOSTS_OWN = ("gpu-fault", "network-fault", "topology")
_SAYS_NOTHING = re.compile(
    r"(?i)(?:(?:in|out|std)(?:put|out|err)?s?|err(?:or)?s?|logs?|job|runs?|train|pasted|slurm|artifacts?|results?|tmp|"
    r"nohup|console|txt|zip|tar|gz|[ ._-])*|slurm[-_.][0-9_]+\.\w+"
)


@dataclass(frozen=True)
class Record:
    cause: str
    kind: str
    confidence: Confidence
    action: str
    outcome: Outcome
    signature: str
    fingerprint: str
    summary: str
    first_step: str | None
    evidence: Evidence | None
    culprit_ranks: tuple[int, ...]
    culprit_hosts: tuple[str, ...]
    culprit_gpus: tuple[GpuId, ...]
    late_hosts: tuple[str, ...]
    accounting: Accounting
    headline: str = ""

    @classmethod
    def of(cls, diagnosis: Diagnosis) -> Self:
        verdict = diagnosis.verdict
        late = (each for each in diagnosis.findings if each.cause == "straggler" and each.kind not in _BY_DESIGN)
        return cls(
            verdict.cause,
            verdict.kind,
            verdict.confidence,
            verdict.action,
            diagnosis.job.outcome,
            verdict.signature,
            verdict.fingerprint,
            verdict.summary,
            next(iter(verdict.next_steps), None),
            next(iter(verdict.evidence), None),
            verdict.culprit_ranks,
            verdict.culprit_hosts,
            verdict.culprit_gpus,
            tuple(sorted({host for each in late for host in each.hosts})),
            diagnosis.accounting,
            verdict.headline,
        )

    @property
    def state(self) -> State:
        if self.outcome in ("failed", "hung"):
            return "failed"
        if self.cause in NO_FAULT:
            return "finished" if self.outcome == "completed" else "unknown"
        return "troubled" if self.outcome == "completed" or self.cause == "straggler" else "failed"

    @property
    def incident(self) -> str | None:
        """The fingerprint, if the job had a fault."""
        return self.fingerprint if self.state in ("failed", "troubled") else None

    @property
    def is_of_a_host(self) -> bool:
        """A bug, or memory that runs out, has a host too, and would have hit any."""
        return self.action == "drain" or self.cause in _HOSTS_OWN or self.kind == "one-host"

    @property
    def hosts(self) -> tuple[str, ...]:
        return self.accounting.hosts or self.culprit_hosts


@dataclass(frozen=True)
class Listed:
    path: str
    name: str
    record: Record


def is_telling(name: str) -> bool:
    return not _SAYS_NOTHING.fullmatch(name)


def telling_name(path: str, record: Record) -> str:
    """By the scheduler, or by the nearest name in its path that says something, or by what happened."""
    job, parts = record.accounting, PurePosixPath(path).parts[1:] if path.startswith("/") else path.split("/")
    told = next((part for part in reversed(parts[-3:]) if is_telling(part)), None)
    if job.job_id and (job.name or not told or not is_telling(parts[-1])):
        return job.name if job.name and job.name == job.job_id else f"{job.name or 'job'} {job.job_id}"
    where = some_of(record.culprit_hosts, 1) or (name_ranks(record.culprit_ranks) if record.culprit_ranks else "")
    return told or shortened(record.signature, 60) + f", {where}" * bool(where)
