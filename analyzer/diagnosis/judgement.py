"""One attempt, from its output to its claims: facts, then blame, and only then words."""

from collections.abc import Iterator
from itertools import pairwise
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import replace

from stallscope.analyzer import frameworks, rules
from stallscope.analyzer.blame import confidence
from stallscope.analyzer.blame.graph import find_root
from stallscope.analyzer.blame.nodes import Absence, Divergence, Error, Hang, Interruption, Leaving, Reinit
from stallscope.analyzer.evidence.common import read_facts
from stallscope.analyzer.evidence.model import Strength
from stallscope.analyzer.identity.roster import Roster
from stallscope.analyzer.records.output import Output
from stallscope.analyzer.result import Attempt, Outcome
from stallscope.analyzer.rules import before_the_hang, ended_by_run, resembles, teardown
from stallscope.analyzer.rules.claims import Case, Claim

if TYPE_CHECKING:
    from stallscope.analyzer.source.reading import Reading

NO_FAULT = ("healthy", "inconclusive")


class Judged(Struct, frozen=True):
    number: int
    output: Output
    case: Case
    claim: Claim  # of the root
    others: list[Claim]
    code: "Reading | None" = None

    @property
    def roster(self) -> Roster:
        return self.case.facts.roster

    @property
    def attempt(self) -> Attempt:
        return Attempt(self._outcome(), self.roster.world_size)

    def _outcome(self) -> Outcome:
        ending, root, hang = self.case.facts.ending, self.case.blame.root, self.case.blame.hang
        if self.case.finish or self.claim.kind == teardown.KIND:
            return "completed"
        if type(root) is Hang and root.waiting.silence and root.waiting.silence.may_be_a_time_zone:
            return "failed"
        is_seen_waiting = (
            isinstance(root, Absence | Divergence) and Strength.SUGGESTED < root.strength < Strength.STATED
        )
        if isinstance(root, Reinit) or (isinstance(root, Hang) and (root.waiting.stood_still or is_seen_waiting)):
            return "hung"
        if hang and any(stall.all_are_alive or not ending.has_failed for stall in hang.waiting.stalls):
            return "hung"
        has_failed = (
            ending.has_failed or isinstance(root, Error | Leaving | Divergence) or (hang and hang.waiting.peer_errors)
        )
        return "failed" if has_failed else "unknown"


def judge(number: int, output: Output, roster: Roster) -> Judged:
    facts = read_facts(output, roster)
    reported = frameworks.read(output, facts)
    blame = find_root(facts, reported)
    case = Case(facts, reported, blame)
    delays = list(rules.delays(case))
    lost = next((each for each in delays if each.cause == "numerical"), None)
    if lost and isinstance(blame.root, Interruption):  # the run was lost before it was stopped
        claim = lost
    elif blame.root:
        claim = rules.explain(blame.root, case)
        claim = replace(claim, support=claim.support or confidence.support_of(blame.root, blame, facts))
    else:  # slowness does not explain a failure
        costly = (each for each in delays if each.role == "root-cause" and not facts.ending.has_failed)
        claim = next(costly, None) or rules.without_a_root(case)
    code = None
    if output.run.has("sources"):
        from stallscope.analyzer.rules import source_reason  # a job with no source is spared its start-up

        code = source_reason.read(output, case, claim)
        claim = source_reason.explained(claim, code, case) if code else claim
    claim = before_the_hang.added_to(claim if claim.first_step else resembles.refined(claim, case), case)
    others = [*_of_other_nodes(case), *(each for each in delays if each is not claim), *rules.asides(case)]
    others = [each for each in others if each.anomaly is None or each.anomaly is not claim.anomaly]
    others = [each for each in others if each.summary != claim.summary]  # a wrapper raised it a second time
    others = [replace(each, role="contributing") if each.role == "root-cause" else each for each in others]
    return Judged(number, output, case, ended_by_run.added_to(claim, case), others, code)


def _of_other_nodes(case: Case) -> Iterator[Claim]:
    """Complaints alone are among the asides, and ranks that were waited for because they were dead are no finding."""
    blame = case.blame
    for node in (*blame.rivals, *blame.consequences):
        if type(node) is Hang or (
            isinstance(node, Absence | Leaving) and node.strength < Strength.RECORDED and node in blame.consequences
        ):
            continue
        yield replace(rules.explain(node, case), role="contributing" if node in blame.rivals else "consequence")


def explaining_the_end(attempts: list[Judged]) -> Judged:
    """The last attempt, unless it only suffered from, or never got past, what ended an earlier one of its run."""
    last = attempts[-1]
    began = max(each.number for each in attempts if each.output.start.reason in ("start", "new-run"))
    if stage := _earlier_stage(attempts):
        return stage
    failed = [earlier for earlier in attempts[began:-1] if earlier.claim.cause not in NO_FAULT]
    has_trained = bool(last.output.progress.recent)
    if last.attempt.outcome == "completed" or not failed:
        return last
    if broken := [earlier for earlier in failed if earlier.claim.cause == "gpu-fault"]:
        return last if last.claim.cause == "gpu-fault" or has_trained else broken[-1]
    if not has_trained and _cannot_resume(last):  # what the first failure left behind made all the later ones
        return next((each for each in reversed(failed) if not _cannot_resume(each)), last)
    return failed[-1] if last.claim.cause == "inconclusive" and not has_trained else last


def _cannot_resume(job: Judged) -> bool:
    root = job.case.blame.root
    is_loading = isinstance(root, Error) and root.first.stack is not None and root.first.stack.activity == "checkpoint"
    return job.claim.kind == "file-race" or (
        is_loading and job.claim.cause == "rank-crash" and not job.output.progress.recent
    )


def _earlier_stage(attempts: list[Judged]) -> Judged | None:
    """The stage that failed before another script missed the file that it should have written."""

    def scripts(job: Judged) -> set[str | None]:
        return {event.detail for event in job.output.events.about("script")}

    for earlier, later in reversed(list(pairwise(attempts))):
        root = later.case.blame.root
        misses_a_file = isinstance(root, Error) and root.first.event.says("missing-file")
        if not (misses_a_file and scripts(earlier) and scripts(later) - scripts(earlier)):
            return None if later is attempts[-1] else later
    return attempts[0]
