"""The result of an analysis. Its fields are the JSON report's: docs/report.schema.json describes them."""

from dataclasses import dataclass
from typing import Literal

SCHEMA_VERSION = 1

Confidence = Literal["high", "medium", "low"]
Role = Literal["root-cause", "consequence", "contributing", "harmless"]
Outcome = Literal["completed", "hung", "failed", "unknown"]


@dataclass(frozen=True)
class Evidence:
    file: str
    line: int | None
    text: str
    note: str
    time: float | None = None  # seconds into a timeline, which has no lines


@dataclass(frozen=True)
class GpuId:
    host: str | None
    index: int | None
    bus_id: str | None
    uuid: str | None


@dataclass(frozen=True)
class Gpu(GpuId):
    name: str | None
    driver: str | None
    memory_used_mib: float | None
    memory_total_mib: float | None
    utilization: float | None
    pids: tuple[int, ...]
    ranks: tuple[int, ...]


@dataclass(frozen=True)
class Verdict:
    cause: str
    kind: str
    confidence: Confidence
    attempt: int
    culprit_ranks: tuple[int, ...]
    culprit_hosts: tuple[str, ...]
    culprit_gpus: tuple[GpuId, ...]
    action: str
    summary: str
    evidence: tuple[Evidence, ...]
    next_steps: tuple[str, ...]


@dataclass(frozen=True)
class Finding:
    role: Role
    cause: str | None
    kind: str
    attempt: int
    ranks: tuple[int, ...]
    hosts: tuple[str, ...]
    summary: str
    evidence: tuple[Evidence, ...]


@dataclass(frozen=True)
class Attempt:
    outcome: Outcome
    world_size: int | None


@dataclass(frozen=True)
class Stalls:
    missing_ranks: tuple[int, ...]
    warnings: int


@dataclass(frozen=True)
class Timeline:
    file: str
    tensors: int
    events: int
    open_negotiations: int


@dataclass(frozen=True)
class Problem:
    line: int | None
    text: str


@dataclass(frozen=True)
class Input:
    file: str
    kinds: tuple[str, ...]
    problems: tuple[Problem, ...]


@dataclass(frozen=True)
class Diagnosis:
    schema_version: int
    verdict: Verdict
    findings: tuple[Finding, ...]
    job: Attempt
    attempts: tuple[Attempt, ...]
    stalls: Stalls
    timelines: tuple[Timeline, ...]
    gpus: tuple[Gpu, ...]
    inputs: tuple[Input, ...]
