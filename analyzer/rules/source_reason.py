"""The user's code says why the ranks diverged. It explains a hang, and is never evidence of one."""

import ast

from msgspec.structs import replace

from stallscope.analyzer import wording
from stallscope.analyzer.blame.confidence import Support
from stallscope.analyzer.blame.nodes import Absence, Divergence, Error, Hang, Leaving
from stallscope.analyzer.evidence.model import Strength
from stallscope.analyzer.records.locations import Cited
from stallscope.analyzer.records.output import Output
from stallscope.analyzer.rules.claims import MISMATCHES, Case, Claim
from stallscope.analyzer.source import reading
from stallscope.analyzer.source.reading import Reading
from stallscope.analyzer.source.reasons import Fit, Node, Reason
from stallscope.parsers.masking import masked

_LONGEST_CODE = 90


def read(output: Output, case: Case, claim: Claim) -> Reading | None:
    """None where no rank failed or waited. A reason that other evidence outweighs is left out."""
    texts, root = dict(output.run.table("sources").select("name", "text").iter_rows()), case.blame.root
    if isinstance(root, Error) and claim.cause not in MISMATCHES and root.nature != "either":
        return reading.of_an_error(texts, root.failures)
    if not isinstance(root, Error | Hang | Leaving):
        return None
    waited = [each for each in case.blame.failures if each.nature in ("peer", "either") or each.signature in MISMATCHES]
    found = reading.of_a_hang(texts, case.facts, waited, case.reported.calls)
    is_one_busy = any(not each.waits for each in found.positions) or (isinstance(root, Absence) and root.phase)
    has_its_cause = claim.cause not in (*MISMATCHES, "straggler", "inconclusive", "early-exit", "rank-crash")
    least = Fit.WAITS_IN_THE_BRANCH if is_one_busy or has_its_cause else Fit.LOOP_OF_UNKNOWN_LENGTH
    return found if found.reason and found.reason.fit >= least else replace(found, reason=None)


def explained(claim: Claim, found: Reading, case: Case) -> Claim:
    if (reason := found.reason) is None:
        return claim
    words = _Words(reason, found, case)
    if not _is_confirmed(reason, found, claim, case):
        return replace(claim, summary=f"{claim.summary} A possible reason: {words.possible()}", first_step=words.fix())
    is_firm = claim.support is not None and claim.support.strength >= Strength.RECORDED
    stood = (Cited(each.stack.location, f"the stack of {_who(each.ranks)}") for each in found.positions)
    said = [Cited(reason.printed.location, "printed in that branch")] if reason.printed else []
    return replace(
        claim,
        cause="early-exit" if claim.cause == "early-exit" else "collective-mismatch",
        kind=reason.kind,
        summary=words.summary(),
        evidence=(*said, *list(stood)[:3], *claim.evidence),
        ranks=claim.ranks if is_firm and claim.ranks and not reason.culprits else reason.culprits,
        hosts=(),
        gpus=(),
        first_step=words.fix(),
        advice=(),
        general_advice=(),
        action="fix-job",
        support=claim.support if is_firm and claim.ranks == reason.culprits else Support(Strength.INFERRED),
        mechanism=f"in {found.program.module_of(reason.head).name.rpartition('/')[2]}",
    )


def _is_confirmed(reason: Reason, found: Reading, claim: Claim, case: Case) -> bool:
    """Where some ranks only timed out, the others may as well have been frozen."""
    root, hang = case.blame.root, case.blame.hang
    have_diverged = (
        sum(each.waits for each in found.positions) > 1
        or isinstance(root, Divergence | Leaving)
        or claim.cause in MISMATCHES
        or (
            hang is not None
            and not hang.waiting.stood_still
            and all(each.status == 1 or each.is_cleanup for each in case.facts.exits)
        )
    )
    is_plain = reason.fit >= Fit.WAITS_IN_THE_BRANCH or reason.fit is Fit.UNPAIRED
    return is_plain or (have_diverged and reason.fit >= Fit.IN_THE_CODE_ONLY)


def _who(ranks: frozenset[int], otherwise: str = "a process") -> str:
    return wording.name_ranks(ranks) if ranks else otherwise


def _doing(ranks: frozenset[int], verb: str, otherwise: str = "a rank") -> str:
    return f"{_who(ranks, otherwise)} {verb}{'' if len(ranks) > 1 else 's'}"


class _Words:
    """Code stands between backticks, by which a redacted report leaves it out."""

    def __init__(self, reason: Reason, found: Reading, case: Case) -> None:
        self._reason, self._program, self._ranks = reason, found.program, case.facts.roster.ranks
        self._head = f"{self._line(reason.head)} ({self._at(reason.head)})"
        call = reason.collective.call if reason.collective else None
        self._is_a_flag = isinstance(call, ast.Attribute)
        self._call = (
            _quoted(f"{ast.unparse(call.func)}()" if isinstance(call, ast.Call) else ast.unparse(call)) if call else ""
        )
        if isinstance(call, ast.Name):  # the framework makes it
            self._call = self._call_at = "the backward pass"
        else:
            self._call_at = f"{self._call} at {self._at(call)}" if call else ""

    def _line(self, node: Node) -> str:
        if isinstance(node, ast.If) and node.test.end_lineno != node.lineno:
            return _quoted(f"if {ast.unparse(node.test)}:")
        return _quoted(self._program.module_of(node).line(node.lineno).strip())

    def _at(self, node: Node) -> str:
        return f"{self._program.module_of(node).name.rpartition('/')[2]}:{node.lineno}"

    def summary(self) -> str:
        reason = self._reason
        rest = self._ranks - reason.callers if reason.callers else frozenset()
        calls = wording.capitalized(_doing(reason.callers, "set" if self._is_a_flag else "call"))
        if reason.kind == "lock":
            return (
                f"{calls} {self._call_at} while holding the lock of {self._head}. That call waits for every rank, and "
                f"{_who(rest, 'the others')} cannot reach it without that lock."
            )
        if reason.kind == "uneven-loop":
            waits = wording.capitalized(_doing(reason.callers, "wait"))
            return (
                f"The loop {self._head} does not run equally often on every rank{self._origin()}. {waits} in it, in "
                f"{self._call_at}, for {_who(rest, 'ranks that have left it')}."
            )
        if reason.kind == "skipped-collective" and not self._is_guarded():
            who = wording.capitalized(_who(reason.culprits, "a rank"))
            how = f"{self._line(reason.detail)} at {self._at(reason.detail)}, under" if reason.detail else "the branch"
            return f"{who} took {how} {self._head}, and so skipped {self._call_at}. That put the ranks out of step."
        effect = "The trainer then needs all ranks" if self._is_a_flag else "That call needs all ranks"
        never = f"{_doing(rest, 'never get') if rest else 'the other ranks never get'} there"
        differs = " That condition can differ between the ranks." if reason.kind == "skipped-collective" else ""
        where = f"after {self._head} has sent the others past it" if reason.detail else f"under {self._head}"
        return f"{calls} {self._call_at} {where}.{differs} {effect}, but {never}."

    def _is_guarded(self) -> bool:
        """Whether the call is in the branch, and not in what the branch skips."""
        reason = self._reason
        call = reason.collective.call if reason.collective else None
        is_inside = call is not None and not isinstance(call, ast.Name) and reason.head in self._program.ancestors(call)
        return is_inside and not reason.detail and not isinstance(reason.head, ast.ExceptHandler)

    def _origin(self) -> str:
        detail = self._reason.detail
        return f": its data depends on the rank ({self._at(detail)})" if detail else ""

    def possible(self) -> str:
        reason = self._reason
        if reason.kind == "uneven-loop":
            return f"{self._head} may give the ranks different numbers of steps{self._origin()}."
        return f"{self._head} can make only some ranks reach {self._call_at}, which needs all ranks."

    def fix(self) -> str:
        reason = self._reason
        if reason.kind == "lock":
            return f"Move {self._call} out of the block that holds the lock, so that every rank can reach it."
        if reason.kind == "uneven-loop":
            return (
                "Give every rank the same number of steps: pad or drop the remainder of the data, or agree on the "
                "smallest count with an all-reduce. With DDP, `model.join()` also allows uneven inputs."
            )
        if reason.kind == "rank-condition":
            verb = "Set" if self._is_a_flag else "Call"
            return f"{verb} {self._call} on every rank, and keep only printing and writing under the condition."
        if isinstance(reason.head, ast.ExceptHandler):
            return "Let the error end the job, or skip the step on all ranks: all-reduce a flag that says who failed."
        jumps: dict[type, str] = {ast.Continue: "skip the batch", ast.Break: "stop"}
        return (
            f"Let all ranks {jumps.get(type(reason.detail), 'take that branch')} together or not at all: all-reduce "
            "the condition, or broadcast it from rank 0, before testing it."
        )


def _quoted(code: str) -> str:
    return f"`{wording.shortened(masked(code).replace('`', ''), _LONGEST_CODE)}`"
