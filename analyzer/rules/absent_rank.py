"""Some ranks never arrive, while the others wait. The reason is whatever shows where they were instead."""

from collections.abc import Iterator

from msgspec.structs import replace

from stallscope.analyzer import wording
from stallscope.analyzer.blame.confidence import Support
from stallscope.analyzer.blame.nodes import Absence, Hang, OddStacks
from stallscope.analyzer.catalogue.steps import Step
from stallscope.analyzer.evidence import wait_graph
from stallscope.analyzer.evidence.model import Observation, Strength, Wait
from stallscope.analyzer.evidence.phases import Phase
from stallscope.analyzer.records.events import cite
from stallscope.analyzer.records.locations import Cited
from stallscope.analyzer.rules.claims import Case, Claim, dump_stacks, last_progress, name_calls

WORK_ON_ONE_RANK = (
    "If one rank works alone there, evaluate on all ranks and average the metrics, or put a barrier after that work. "
    "Such work is harmless if the job continues afterwards."
)
_BEFORE_THE_JOB = "Prepare the data once, before the job starts, and keep the result."
_ACTIVITIES = {
    "data-loading": (
        "waiting for data",
        "Try `num_workers=0`, and then synthetic data, to see whether the DataLoader is stuck or the storage is slow.",
    ),
    "checkpoint": ("writing a checkpoint", "Check the file system that the checkpoint is written to."),
    "lock": ("waiting for a lock", "Find who holds the lock: a killed run can leave a lock file behind."),
    "evaluation": ("evaluating", WORK_ON_ONE_RANK),
    "data-preparation": ("preparing data", _BEFORE_THE_JOB),
    "long-phase": ("in a long loop", _BEFORE_THE_JOB),
}


def find(absence: Absence, case: Case) -> Claim:
    waits = nearest_waits(absence)
    reason = next(_reasons(absence, waits, case))
    who = case.who(absence.ranks) if absence.ranks else wording.capitalized(reason.subject or "a process")
    if hosts := case.facts.roster.whole_hosts(absence.ranks):
        who = f"Every rank of {wording.some_of(hosts)} ({wording.name_ranks(absence.ranks)})"
    missed, evidence = _what_it_missed(absence, waits, case)
    it = "They" if len(absence.ranks) > 1 else "It"
    summary = (
        f"{who} {missed}." + f" {it} {reason.description}." * bool(reason.description)
        if missed
        else f"{who} {reason.description}."
    )
    advice: list[str | Step] = list(reason.advice)
    evidence += reason.evidence
    for blocker in [each for each in case.reported.blockers if each.rank in absence.ranks][:1]:
        summary, evidence = f"{summary} {blocker.description}", (*evidence, blocker.evidence)
        advice.insert(0, blocker.advice)
    if absence.ranks and absence.strength is Strength.SUGGESTED and not absence.was_heard:
        summary += f" No line is labelled with {wording.name_ranks(absence.ranks)}, so a log file may be missing."
    for anomaly in (each for each in case.reported.anomalies if "blocks-on-cpu" in each.effects):
        summary, evidence = f"{summary} {anomaly.description}", evidence + anomaly.evidence
        advice += anomaly.advice
    if not absence.stacks and reason.cause == "straggler" and reason.kind != "held-lock":
        advice.insert(len(reason.advice), dump_stacks(case.facts, absence.ranks))
    is_brief = (
        absence.phase is not None and absence.strength < Strength.RECORDED
    )  # the timeout is then the first to try
    return Claim(
        cause=reason.cause,
        kind=reason.kind,
        summary=summary,
        evidence=evidence,
        ranks=absence.ranks,
        hosts=reason.hosts,
        gpus=reason.gpus,
        calls=tuple(wait.call for wait in waits),
        advice=() if is_brief else tuple(advice),
        general_advice=tuple(advice) if is_brief else (),
        action=reason.action,
    )


def unnamed(hang: Hang, case: Case) -> Claim | None:
    """Someone is late, and the source cannot say who."""
    stall = next((stall for stall in hang.waiting.stalls if stall.shows == "someone-late"), None)
    if stall is None:
        return None
    summary = f"Some ranks waited{_for(hang)} for other ranks that never arrived. {stall.description}"
    advice = (dump_stacks(case.facts, frozenset()),)
    support = Support(Strength.SUGGESTED)
    return Claim(
        "straggler",
        "unnamed",
        summary,
        (Cited(stall.location),),
        general_advice=advice,
        action="collect",
        support=support,
    )


def nearest_waits(absence: Absence) -> list[Wait]:
    """Those for the absent ranks themselves, or else all that name nobody."""
    waits = [wait for wait in absence.waiting.waits if (wait.ready or wait.missing) and not wait.is_assumed]
    direct = [wait for wait in waits if wait.missing & absence.ranks]
    nearest = [wait for wait in direct if wait.missing <= absence.ranks] or direct or waits
    return [wait for wait in nearest if wait.call.group == nearest[0].call.group]


def _for(hang: Hang) -> str:
    return f" at least {wording.duration(hang.waiting.seconds)}" if hang.waiting.seconds else ""


def _what_it_missed(absence: Absence, waits: list[Wait], case: Case) -> tuple[str, tuple[Cited, ...]]:
    peer_errors, ranks = absence.waiting.peer_errors, absence.ranks
    ready = wait_graph.waiting(waits) or absence.waiting.ranks - ranks
    is_listed = case.facts.roster.world_size or not any(wait.call.purpose for wait in waits)
    others = wording.name_ranks(ready) if ready and is_listed else "the other ranks"
    if waits and waits[0].call.name:
        verb = "held up" if any(each.kind == "gpu-stalled" for each in absence.observations) else "never reached"
        note = f"{wording.name_ranks(ranks)} {'is' if len(ranks) == 1 else 'are'} missing here" if ranks else ""
        calls = tuple(wait.call for wait in waits)
        return f"{verb} {name_calls(calls)}, where {others} waited{_for(absence)}", (Cited(waits[0].location, note),)
    if peer_errors:
        stack = next((each.stack for each in peer_errors if each.stack and each.stack.is_users), None)
        where = f" in {stack.where}" if stack else ""
        said = "reported it as missing" if waits else "failed waiting for another rank"
        evidence = cite([each.event for each in peer_errors[:1]], "a rank that waited")
        return f"printed no error, while {others} {said}{where}", evidence
    return "", ()


def _reasons(absence: Absence, waits: list[Wait], case: Case) -> Iterator[Observation]:
    """The most telling first. There is always one."""
    facts, ranks = case.facts, absence.ranks

    def reason(kind: str, description: str, evidence: tuple[Cited, ...], *advice: str) -> Observation:
        return Observation(kind, ranks, description, evidence, None, advice=advice)

    yield from (observation for observation in absence.observations if observation.kind == "held-lock")
    if absence.stacks:
        yield _by_its_stack(absence.stacks)
    yield from (observation for observation in absence.observations if observation.strength)
    if absence.phase:
        yield _by_its_phase(absence.phase)
    words = [mark for mark in facts.last_words.of(min(ranks))[-1:] if mark.is_alarming] if ranks else []
    last = (*(Cited(mark.location, "its last line") for mark in words), *last_progress(facts, ranks))
    purposes, since = {wait.call.purpose for wait in waits}, absence.location
    if purposes and purposes <= {"start-up", "state-sync"} and not (since and facts.progress.began_before(since)):
        step = (
            "Wait and see whether the job continues. A rank that loads a checkpoint or prepares data can be "
            "slow to start."
        )
        yield reason("slow-start", "never finished starting up", (), step)
    if absence.waiting.peer_errors and all(each.manner == "lost" for each in absence.waiting.peer_errors):
        step = "Find out how that rank ended: check its own output, the launcher's output, and `dmesg -T` on its host."
        yield replace(
            reason("vanished", "had exited, and the logs do not say why", last, step),
            cause="rank-crash",
            action="collect",
        )
    if hosts := facts.roster.whole_hosts(ranks):
        step = f"Check that {wording.some_of(hosts)} is up, and read `dmesg -T` there."
        yield replace(reason("silent-host", "", last, step), action="collect")
    yield from (replace(observation, evidence=last) for observation in absence.observations)
    if not waits and any(each.is_known for each in absence.waiting.peer_errors):
        step = "Check whether that rank is stopped, swapping or blocked on I/O: `ps -o stat,wchan -p PID`."
        yield reason("frozen", "", last, step)
    if ranks == {0}:
        yield reason(
            "stuck", "may be evaluating or saving a checkpoint, which rank 0 often does alone", last, WORK_ON_ONE_RANK
        )
    yield reason("stuck", "", last)


def _by_its_stack(stacks: OddStacks) -> Observation:
    first = stacks.odd[0]
    doing, step = _ACTIVITIES.get(first.activity or "", ("", f"Find out why {first.where} does not return."))
    pace = ". Its stack changed between two dumps, so it is slow, not stuck" * first.has_moved
    the_others = wording.counted(len(stacks.others), "other process")
    others = (
        f", while {the_others} {'were' if len(stacks.others) > 1 else 'was'} in {stacks.others[0].where}"
        if stacks.others
        else ""
    )
    if all(other.waits_in for other in stacks.others) and any(other.waits_in == "gpu" for other in stacks.others):
        lines = wording.some_of(other.where for other in stacks.others)
        others = f", while {the_others} seemed to wait for NCCL in {lines}"
    pids = wording.some_of(str(stack.pid) for stack in stacks.odd if stack.pid)
    return Observation(
        first.activity or "stuck",
        stacks.ranks,
        " ".join(filter(None, ["was" if len(stacks.odd) == 1 else "were", doing, f"in {first.where}{others}{pace}"])),
        (
            Cited(first.location, "its stack"),
            *(Cited(other.location, "where the others are") for other in stacks.others[:1]),
        ),
        None,
        f"pid {pids}" if pids else "one process",
        tuple(sorted({stack.host for stack in stacks.odd if stack.host})),
        advice=(step,),
    )


def _by_its_phase(phase: Phase) -> Observation:
    kind = phase.kind or "long-phase"
    doing, step = _ACTIVITIES[kind]
    if not (phase.kind or phase.elapsed):
        doing, step = "busy with one piece of work for as long as the timeout", "Find out why that work takes so long."
    lasted = f" for {wording.duration(phase.elapsed)}" if phase.elapsed else ""
    evidence = (Cited(phase.location, "what it was doing"),)
    return Observation(kind, frozenset(), f"was {doing}{lasted}", evidence, None, "an unknown rank", advice=(step,))
