"""Run the rules over each attempt, choose the root cause, and complete it with what the other sources know."""

from dataclasses import dataclass, replace

from stallscope.analyzer import wording
from stallscope.analyzer.blame import losses
from stallscope.analyzer.catalogue import causes
from stallscope.analyzer.diagnosis import runner_up
from stallscope.analyzer.facts.job import Job
from stallscope.analyzer.printed.places import NO_FILE
from stallscope.analyzer.result import Attempt, Evidence, Finding, GpuId, Outcome, Role, Verdict
from stallscope.analyzer.rules import RULES, advice
from stallscope.analyzer.rules.claims import Cited, Claim

_ROLE_ORDER: tuple[Role, ...] = ("root-cause", "contributing", "consequence", "harmless")
_NO_FAULT = ("healthy", "inconclusive")
_GPU_CAUSES = ("gpu-oom", "gpu-fault", "gpu-binding")
_MOST_EVIDENCE = 6


@dataclass(frozen=True)
class Judged:
    job: Job
    root: Claim
    others: list[Claim]

    @property
    def attempt(self) -> Attempt:
        return Attempt(self._outcome(), self.job.world_size)

    def _outcome(self) -> Outcome:
        job, root = self.job, self.root
        if job.finish or root.cause == "healthy":
            return "completed"
        if (
            root.is_hang
            or job.stuck_transfer
            or (job.hang and (job.hang.from_warnings or not job.has_failed or _timed_out_in_vain(self)))
        ):
            return "hung"
        errors = {
            e.place for e in job.events if e.role in ("fault", "suspect") or e.topic in ("exception", "worker-failed")
        }
        is_own_error = root.cause == "early-exit" or any(cited.place in errors for cited in root.evidence)
        return "failed" if job.has_failed or job.victims or is_own_error else "unknown"


def _timed_out_in_vain(judged: Judged) -> bool:
    hang = judged.job.hang
    return hang is not None and hang.source == "calls" and judged.root.cause == "inconclusive"


def judge(job: Job) -> Judged:
    claims = [claim for rule in RULES for claim in rule(job)]
    root = next(claim for claim in claims if claim.role == "root-cause")
    roles = [(claim, claim.otherwise if claim.role == "root-cause" else claim.role) for claim in claims]
    others = [replace(claim, role=role) for claim, role in roles if role and claim.summary not in root.summary]
    return Judged(job, root, others)


def explaining_the_end(attempts: list[Judged]) -> Judged:
    """The last attempt, unless it only suffered from, or says nothing about, what ended an earlier one."""
    last = attempts[-1]
    failed = [earlier for earlier in attempts[:-1] if earlier.root.cause not in _NO_FAULT]
    if last.attempt.outcome == "completed" or not failed:
        return last
    if broken := [earlier for earlier in failed if earlier.root.cause == "gpu-fault"]:
        return last if last.root.cause == "gpu-fault" or last.job.progress.recent else broken[-1]
    return failed[-1] if last.root.cause == "inconclusive" else last


def to_verdict(judged: Judged) -> Verdict:
    job, claim = judged.job, losses.discounted(judged.job, _corroborated(judged))
    assert claim.cause is not None
    cause = causes.all_causes()[claim.cause]
    hosts, action = _hosts(job, claim), claim.action or cause.action
    pods = [host for host in _own_hosts(job, claim) if host in job.nodes]
    if action == "drain" and claim.confidence == "low":
        action = "collect"
    steps = [advice.drain(host) for host in hosts[:2] or ["HOST"]] if action == "drain" else []
    steps += [*claim.advice, *(cause.fix if claim.usual_advice else ())]
    if claim.cause == "inconclusive":
        steps[:0] = [step for other in judged.others if other.role == "contributing" for step in other.advice]
        steps += [] if job.on("collected") else [advice.COLLECT]
    return Verdict(
        cause=claim.cause,
        kind=claim.kind,
        confidence=claim.confidence,
        attempt=job.attempt,
        culprit_ranks=tuple(sorted(claim.ranks)),
        culprit_hosts=hosts,
        culprit_gpus=tuple(
            replace(g, host=job.nodes.get(g.host or "", g.host)) for g in claim.gpus or _gpus(job, claim)
        ),
        action=action,
        summary=claim.summary + "".join(f" Pod {pod} ran on node {job.nodes[pod]}." for pod in pods[:2]),
        evidence=_evidence(job, claim),
        next_steps=tuple(dict.fromkeys(steps)),
        runner_up=runner_up.find(job, claim, judged.others),
    )


def to_findings(attempts: list[Judged], chosen: Judged) -> tuple[Finding, ...]:
    findings = []
    for judged in attempts:
        root = judged.root if judged is chosen else replace(judged.root, role="contributing")
        claims = [root] * (root.cause not in _NO_FAULT) + (judged.others if judged is chosen else [])
        findings += [
            Finding(
                c.role,
                c.cause,
                c.kind,
                judged.job.attempt,
                tuple(sorted(c.ranks)),
                _hosts(judged.job, c),
                c.summary,
                _evidence(judged.job, c),
            )
            for c in claims
        ]
    return tuple(sorted(findings, key=lambda finding: _ROLE_ORDER.index(finding.role)))


def _corroborated(judged: Judged) -> Claim:
    """Add the stall that the cause led to, who the culprit is, and what its GPU looked like."""
    job, claim = judged.job, judged.root
    summary, evidence = claim.summary, list(claim.evidence)
    if job.hang and not claim.is_hang and claim.cause not in _NO_FAULT and (job.hang.from_warnings or job.hang.seconds):
        waited = f" at least {wording.duration(job.hang.seconds)}" if job.hang.seconds else ""
        whom = "it" if job.suspects == claim.ranks and len(claim.ranks) == 1 else wording.name_ranks(job.suspects)
        summary += f" The other ranks waited{waited} for {whom}." if job.suspects else " The job then stalled."
        evidence.append(Cited(job.hang.start, "the stall that followed"))
    if len(claim.ranks) == 1 and (process := job.processes.by_rank.get(rank := min(claim.ranks))):
        gpu = job.gpus.of_rank(rank)
        if process.place:
            evidence.append(Cited(process.place, f"rank {rank} is pid {process.pid} on {process.host}"))
        if gpu and gpu.memory_total_mib and claim.cause in (*_GPU_CAUSES, "straggler"):
            state = f"{gpu.memory_used_mib or 0:,.0f} of {gpu.memory_total_mib:,.0f} MiB in use"
            evidence.append(Cited(gpu.place, f"its {gpu.label}: {state}"))
            summary += f" Its GPU is full ({state})." if gpu.is_full and claim.cause == "gpu-oom" else ""
            for other in [used for used in gpu.processes if not job.processes.with_pid(used.pid, gpu.host)][:1]:
                if any(used.pid == process.pid for used in gpu.processes):
                    evidence.append(Cited(other.place, "a process on that GPU that is not part of the job"))
                    summary += (
                        f" Pid {other.pid}, which is not part of the job, holds {other.memory_mib or 0:,.0f} MiB of it."
                    )
    return replace(claim, summary=summary, evidence=tuple(evidence))


def _hosts(job: Job, claim: Claim) -> tuple[str, ...]:
    """Operators drain nodes, not pods."""
    return tuple(sorted({job.nodes.get(host, host) for host in _own_hosts(job, claim)}))


def _own_hosts(job: Job, claim: Claim) -> tuple[str, ...]:
    processes = (job.processes.by_rank.get(rank) for rank in claim.ranks)
    return tuple(sorted({*claim.hosts, *(process.host for process in processes if process and process.host)}))


def _gpus(job: Job, claim: Claim) -> tuple[GpuId, ...]:
    return tuple(dict.fromkeys(gpu for rank in sorted(claim.ranks) if (gpu := job.gpu_of(rank))))


def _evidence(job: Job, claim: Claim) -> tuple[Evidence, ...]:
    by_place: dict[tuple[int, int | None, str], Cited] = {}
    for cited in (cited for cited in claim.evidence if cited.place.file != NO_FILE):
        by_place.setdefault((cited.place.file, cited.place.line, cited.place.quote), cited)
    return tuple(job.evidence(cited.place, cited.note) for cited in list(by_place.values())[:_MOST_EVIDENCE])
