"""The verdict and the findings: the root's claim, with the chain, its confidence and what to do."""

import dataclasses

from msgspec.structs import replace

from stallscope.analyzer import commands, frameworks, wording
from stallscope.analyzer.blame import confidence, elimination
from stallscope.analyzer.blame.nodes import Error
from stallscope.analyzer.catalogue import causes, site
from stallscope.analyzer.catalogue.steps import Advice, Step, suitable
from stallscope.analyzer.diagnosis import chain, fingerprint, runner_up, suspects
from stallscope.analyzer.diagnosis.headline import headline
from stallscope.analyzer.diagnosis.judgement import NO_FAULT, Judged
from stallscope.analyzer.evidence.model import Subject
from stallscope.analyzer.identity import cluster
from stallscope.analyzer.identity.roster import Roster
from stallscope.analyzer.records import allocation
from stallscope.analyzer.records.locations import NO_FILE, Cited
from stallscope.analyzer.result import (
    CALLER,
    LONGEST_CODE_LINE,
    Code,
    CodeLine,
    Evidence,
    Finding,
    GpuId,
    Link,
    Resemblance,
    Role,
    Verdict,
)
from stallscope.analyzer.rules.claims import Claim
from stallscope.analyzer.rules.slow_steps import BALANCE_KINDS
from stallscope.analyzer.runs.store import Run

ROLE_ORDER: tuple[Role, ...] = ("root-cause", "contributing", "consequence", "harmless")
_GPU_CAUSES = ("gpu-oom", "gpu-fault", "gpu-binding", "straggler")
_MOST_EVIDENCE, _MOST_STEPS = 6, 3


def to_verdict(judged: Judged, attempts: list[Judged]) -> Verdict:
    output, roster, blame = judged.output, judged.roster, judged.case.blame
    steps, damage = chain.follow(blame), confidence.Damage.of(output)
    if steps and steps[0].state == "failed" and not steps[0].ranks:  # the rule may have found whose error it is
        steps[0] = replace(steps[0], ranks=judged.claim.ranks)
    is_told = judged.code and judged.code.reason and judged.claim.kind == judged.code.reason.kind
    told = "" if is_told else chain.in_words(steps, blame, judged.case.facts.order)
    began = blame.root.location if blame.root else None
    later = (step.location for step in steps if step.location and not step.is_told)
    followed = tuple(Cited(at, "another rank" if began and at.is_before(began) else "what followed") for at in later)
    claim = _with_its_process(replace(judged.claim, evidence=judged.claim.evidence + followed[:1]), roster)
    assert claim.cause is not None
    assert claim.support is not None
    sureness, action = confidence.level(claim.support, damage), claim.action or causes.all_causes()[claim.cause].action
    action = "collect" if action == "drain" and sureness == "low" else action
    if action == "drain" and not _own_hosts(claim, roster) and (host := _only_host(judged)):
        claim = replace(claim, hosts=(host,))
    assert claim.cause is not None
    pods = [host for host in _own_hosts(claim, roster) if host in roster.nodes]
    lost = wording.some_of(output.files.names[file] for file in damage.lost_files)
    is_followed = attempts[-1] is not judged and attempts[-1].claim.cause not in NO_FAULT
    signature = fingerprint.signature(judged)
    return Verdict(
        cause=claim.cause,
        kind=claim.kind,
        confidence=sureness,
        attempt=judged.number,
        culprit_ranks=tuple(sorted(claim.ranks)),
        culprit_hosts=_hosts(claim, roster),
        culprit_gpus=tuple(
            dataclasses.replace(gpu, host=roster.nodes.get(gpu.host or "", gpu.host)) for gpu in _gpus(claim, roster)
        ),
        action=action,
        summary=_if_one_of_several(output.run)
        + _if_no_job_wrote_it(judged)
        + claim.summary
        + told
        + _before_it(judged, attempts[: judged.number])
        + (f" The next attempt failed too: {attempts[-1].claim.summary}" if is_followed else "")
        + "".join(f" Pod {pod} ran on node {roster.nodes[pod]}." for pod in pods[:2])
        + (f" Part of the input could not be read ({lost})." if lost and claim.cause != "inconclusive" else ""),
        evidence=_evidence(judged, claim),
        next_steps=_chosen(_next_steps(judged, claim, action), attempts[-1].claim.advice[:is_followed], judged),
        runner_up=None if sureness == "high" else runner_up.find(judged),
        chain=tuple(
            Link(
                tuple(sorted(step.ranks)),
                step.state,
                step.call.name or None if step.call else None,
                step.call.group if step.call else None,
                output.evidence(step.location) if step.location else None,
            )
            for step in steps
        ),
        suspects=suspects.ranked(judged.case) if claim.cause == "inconclusive" else (),
        signature=signature,
        fingerprint=fingerprint.of(signature),
        code=_code(judged),
        resembles=claim.resembles and Resemblance(claim.resembles.problem.id, claim.resembles.problem.source),
        rule_template=None
        if claim.resembles
        else site.template(claim.unknown_line.literal if claim.unknown_line else None),
        headline=headline(claim, sureness),
    )


def _chosen(advice: Advice, for_the_last_attempt: Advice, judged: Judged) -> tuple[str, ...]:
    """The first few that suit the job."""
    own, later = (suitable(each, judged.case.facts.known_problems.context) for each in (advice, for_the_last_attempt))
    job = cluster.job_id(judged.output.events.all) or "JOB"
    steps = [*list(dict.fromkeys(own))[: _MOST_STEPS - len(later)], *later]
    return tuple(dict.fromkeys(step.replace("sacct -j JOB ", f"sacct -j {job} ") for step in steps))


def _code(judged: Judged) -> Code | None:
    if judged.code is None:
        return _line_in_the_traceback(judged)
    from stallscope.analyzer.diagnosis import code  # a job with no source is spared its start-up

    return code.shown(judged.code) or _line_in_the_traceback(judged)


def _line_in_the_traceback(judged: Judged) -> Code | None:
    """That of the frame which the claim cites."""
    root, cited = judged.case.blame.root, [each.location for each in judged.claim.evidence if each.note == CALLER]
    stacks = (each.stack for each in (root.failures if cited and isinstance(root, Error) else ()))
    stack = next((each for each in stacks if each and each.location in cited), None)
    if stack is None or (frame := stack.own_statement) is None:
        return None
    text = wording.shortened(frame.code or "", LONGEST_CODE_LINE)
    return Code(None, (CodeLine(frame.source, frame.line, text, "the error was raised here", (), False),), (), ())


def to_findings(attempts: list[Judged], chosen: Judged) -> tuple[Finding, ...]:
    findings = []
    for judged in attempts:
        root = (
            judged.claim
            if judged is chosen
            else replace(judged.claim, role="contributing" if judged.number < chosen.number else "consequence")
        )
        for claim in [root] * (root.cause not in NO_FAULT) + (judged.others if judged is chosen else []):
            where = (judged.number, tuple(sorted(claim.ranks)), _hosts(claim, judged.roster))
            what = (claim.summary, _evidence(judged, claim), claim.looks_alarming)
            findings.append(Finding(claim.role, claim.cause, claim.kind, *where, *what))
    return tuple(sorted(findings, key=lambda finding: ROLE_ORDER.index(finding.role)))


def _only_host(judged: Judged) -> str | None:
    """A job that is known to have had one host can only have failed on that one."""
    given = allocation.of(judged.output.run)
    is_one = given.scheduler == "slurm" and len(given.hosts) == 1
    return given.hosts[0] if is_one else judged.roster.only_host


def _if_one_of_several(run: Run) -> str:
    if not run.other_jobs:
        return ""
    return (
        f"The input holds {run.other_jobs + 1:,} jobs, and this report is about the last one. Use --each to see all. "
    )


def _if_no_job_wrote_it(judged: Judged) -> str:
    output, roster = judged.output, judged.roster
    has_tables = any(map(output.run.has, ("timelines", "dumps", "stacks", "communicators")))
    has_a_sign = has_tables or roster.ranks or roster.gpus.all or output.events.all or output.progress.recent
    is_foreign = judged.claim.kind == "nothing-found" and not (has_a_sign or judged.number or judged.others)
    return (
        "This may not be a training job's log: stallscope found no rank, training step or known message in it. "
        * is_foreign
    )


def _before_it(judged: Judged, earlier: list[Judged]) -> str:
    failed = [each for each in earlier if each.attempt.outcome in ("failed", "hung")]
    if not failed:
        return " The logs show no failure." * (judged.claim.cause == "healthy")
    if any(each.output.start.reason == "new-run" for each in (*earlier, judged)):
        return " The logs also hold an earlier run that failed."
    if judged.claim.cause not in NO_FAULT:
        return ""
    if judged.claim.cause == "inconclusive":
        return f" The attempt before it had failed: {failed[-1].claim.summary}"
    return f" It had recovered from {wording.counted(len(failed), 'failed attempt')}: {failed[-1].claim.summary}"


def _next_steps(judged: Judged, claim: Claim, action: str) -> Advice:
    facts = judged.case.facts
    assert claim.cause is not None
    if claim.kind in BALANCE_KINDS:  # nothing hung, so there is nothing to collect from the hosts
        return claim.advice
    hosts = _hosts(claim, judged.roster)[:2] or ("HOST",)
    steps: list[str | Step] = list(map(commands.drain, hosts)) if action == "drain" else []
    steps += filter(None, [claim.first_step])
    if claim.cause == "inconclusive":
        steps += (step for other in judged.others if other.role == "contributing" for step in other.advice)
    roster, is_open = judged.roster, claim.cause == "inconclusive" or claim.kind == "exit-status"
    has_all_output = bool(roster.world_size) and roster.ranks <= elimination.heard_from(facts) & facts.progress.ranks
    lacks_output = is_open and action == "collect" and not has_all_output and claim.kind != "just-stops"
    subject = Subject(
        claim.cause,
        claim.kind,
        claim.ranks,
        claim.calls,
        action,
        facts.is_over,
        lacks_output,
        facts.known_problems.context,
    )
    usual = causes.all_causes().get(claim.cause)  # a site can have its own
    general = usual.fix if usual and claim.general_advice is None else claim.general_advice or ()
    return (*steps, *claim.advice, *frameworks.advise(subject, judged.output), *general)


def _with_its_process(claim: Claim, roster: Roster) -> Claim:
    """Add who the culprit is, and what its GPU looked like."""
    if len(claim.ranks) != 1 or not (process := roster.processes.by_rank.get(rank := min(claim.ranks))):
        return claim
    summary, evidence, gpu = claim.summary, list(claim.evidence), roster.gpus.of_rank(rank)
    if gpu and gpu.memory_total_mib and claim.cause in _GPU_CAUSES:
        state = f"{gpu.memory_used_mib or 0:,.0f} of {gpu.memory_total_mib:,.0f} MiB in use"
        evidence.append(Cited(gpu.location, f"its {gpu.label}: {state}"))
        summary += f" Its GPU is full ({state})." if gpu.is_full and claim.cause == "gpu-oom" else ""
        foreign = [used for used in gpu.processes if not roster.processes.with_pid(used.pid, gpu.host)]
        for other in foreign[:1] if any(used.pid == process.pid for used in gpu.processes) else ():
            evidence.append(Cited(other.location, "a process on that GPU that is not part of the job"))
            if claim.cause == "gpu-oom":
                step = "End pid {pid}, or use another GPU. `ps -f -p {pid}` shows whose it is."
                claim = replace(claim, advice=(commands.advice(step, pid=other.pid), *claim.advice), general_advice=())
            summary += f" Pid {other.pid}, which is not part of the job, holds {other.memory_mib or 0:,.0f} MiB of it."
    if process.location:
        evidence.append(Cited(process.location, f"rank {rank} is pid {process.pid} on {process.host}"))
    return replace(claim, summary=summary, evidence=tuple(evidence))


def _hosts(claim: Claim, roster: Roster) -> tuple[str, ...]:
    """Operators drain nodes, not pods."""
    return tuple(sorted({roster.nodes.get(host, host) for host in _own_hosts(claim, roster)}))


def _own_hosts(claim: Claim, roster: Roster) -> tuple[str, ...]:
    return tuple(sorted({*claim.hosts, *filter(None, map(roster.host_of, claim.ranks))}))


def _gpus(claim: Claim, roster: Roster) -> tuple[GpuId, ...]:
    return claim.gpus or tuple(dict.fromkeys(gpu for rank in sorted(claim.ranks) if (gpu := roster.gpu_of(rank))))


def _evidence(judged: Judged, claim: Claim) -> tuple[Evidence, ...]:
    by_location: dict[tuple[int, int | None, str], Cited] = {}
    for cited in (cited for cited in claim.evidence if cited.location.file != NO_FILE):
        by_location.setdefault((cited.location.file, cited.location.line, cited.location.quote), cited)
    return tuple(
        judged.output.evidence(cited.location, cited.note) for cited in list(by_location.values())[:_MOST_EVIDENCE]
    )
