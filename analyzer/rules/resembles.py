"""A known problem that the deciding lines resemble. It refines the cause and the advice, and never the root."""

from collections.abc import Iterator

from msgspec.structs import replace

from stallscope.analyzer.blame.confidence import Support
from stallscope.analyzer.blame.nodes import Death, Error, Hang
from stallscope.analyzer.catalogue.causes import all_causes
from stallscope.analyzer.catalogue.steps import is_repeat, suitable
from stallscope.analyzer.evidence.model import Strength
from stallscope.analyzer.records.events import Event
from stallscope.analyzer.records.locations import Cited, Location
from stallscope.analyzer.records.resemblance import Line, Match
from stallscope.analyzer.records.sampled_lines import SampledLine
from stallscope.analyzer.rules.claims import Case, Claim
from stallscope.analyzer.rules.exception import other_version

_LAST_LINES = 128
_LINES_BEFORE_THE_END = 150  # in which its reason can stand
_LINES_AFTER_A_RETRY = 5
_OF_NO_REASON = ("exception", "exit-status", "signal", "unreported")  # kinds of `rank-crash`
_BESIDE_THE_ERROR = 0.5  # how much another line counts
_LEAST_SHARE_BESIDE = 0.85  # among a hundred lines, one resembles something by chance


def refined(claim: Claim, case: Case) -> Claim:
    root = case.blame.root
    has_no_reason = claim.cause == "inconclusive" or (claim.cause == "rank-crash" and claim.kind in _OF_NO_REASON)
    if case.finish or not (has_no_reason or isinstance(root, Error)):
        return claim
    if isinstance(root, Error):
        return _of_error(claim, root, has_no_reason, case)
    if (match := _without_an_error(case)) is None:
        return claim
    if match.problem.is_routine and not isinstance(root, Hang):
        return claim if root else _if_it_hung(claim, match, case)
    is_telling = _is_a_retry(match) or (match.problem.role == "fault" and not isinstance(match.line, Event))
    return _with_problem(claim, match, match.problem.cause if is_telling else None, case)


def _of_error(claim: Claim, error: Error, has_no_reason: bool, case: Case) -> Claim:
    """A known message keeps its cause, unless it is a catch-all. Broken hardware gets no advice on software."""
    first, problems, message = error.first, case.facts.known_problems, error.first.event.message
    own = [(each.event, each.stack) for each in (first, *error.failures[1:][-1:])]
    matches = [each for each in problems.resembled(own) if each.problem.role in ("fault", "suspect")]
    is_open = has_no_reason
    if first.is_known:
        if claim.cause != message.cause:  # other evidence has said more
            return claim
        is_open = (message.fallback or message.role == "suspect") and not message.sure
        matches = [each for each in matches if claim.cause != "gpu-fault" or each.problem.cause == claim.cause]
    if is_open and (first.is_known or first.nature != "own" or first.event.says("names-what-is-missing")):
        above = (each for each in _resembled_last_lines(case, first.location) if each.problem.role == "fault")
        matches += (each._replace(score=each.score * _BESIDE_THE_ERROR) for each in above)
    if (match := max(matches, key=lambda each: each.score, default=None)) is None:
        return claim
    is_settled = first.is_known and not message.fallback and isinstance(match.line, Event)
    return _with_problem(claim, match, match.problem.cause if is_open and not is_settled else None, case)


def _without_an_error(case: Case) -> Match | None:
    facts, root = case.facts, case.blame.root
    is_over = isinstance(root, Hang | Death) or facts.ending.has_failed

    def is_near_the_end(match: Match) -> bool:
        after = facts.progress.lines_after(match.line.location, match.line.rank)
        if match.problem.role == "stuck":  # many are lines that a healthy job prints too, and then goes on from
            return after <= (_LINES_AFTER_A_RETRY if match.line.is_alarming or _is_a_retry(match) else 0)
        return (
            match.problem.role == "fault"
            and _may_be_an_error(match.line)
            and (is_over or after <= _LINES_AFTER_A_RETRY)
        )

    matches = list(filter(is_near_the_end, _resembled_last_lines(case, None)))
    if not matches and isinstance(root, Hang):
        waited = facts.known_problems.resembled([(each.event, each.stack) for each in facts.peer_errors[:2]])
        matches = [each for each in waited if each.problem.cause and each.share == 1]
    return max(matches, key=lambda each: each.score, default=None)


def _is_a_retry(match: Match) -> bool:
    """A wait that was printed once may only be where the log was cut."""
    line = match.line
    is_repeated = isinstance(line, SampledLine) and line.since not in (None, line.location.line)
    return match.problem.role == "stuck" and not match.problem.is_routine and (is_repeated or line.says("goes-on"))


def _may_be_an_error(line: Line) -> bool:
    return not line.is_routine or line.says("own-error-form")


def _resembled_last_lines(case: Case, error: Location | None) -> Iterator[Match]:
    """Of the lines just above the error, or else near the end, that no training followed and nothing else explains."""
    facts, progress = case.facts, case.facts.progress
    explained = [
        *facts.notices,
        *facts.survived,
        *(each.event for each in facts.peer_errors),
        *(each.event for each in facts.exits),
    ]
    places = {(each.location.file, each.location.line) for each in explained if not each.is_about("unknown-warning")}

    def is_wanted(line: SampledLine) -> bool:
        at = line.location
        if error is None:
            is_near = progress.lines_after(at, line.rank) <= _LINES_BEFORE_THE_END
        else:
            is_near = at.file == error.file and 0 < (error.line or 0) - (at.line or 0) <= _LINES_BEFORE_THE_END
            is_near &= _may_be_an_error(line)
        is_noise = line.says("launcher") or facts.last_words.is_noise(line.text)
        return is_near and not is_noise and not progress.went_on_after(at, line.rank)

    lines = filter(is_wanted, [*progress.last_kinds(_LAST_LINES), *progress.last_words[-_LAST_LINES:]])
    found = facts.known_problems.resembled([(line, None) for line in lines])
    for match in (each for each in found if each.share >= _LEAST_SHARE_BESIDE):
        # A retry is harmless only if it succeeds.
        if match.problem.role == "stuck" or (match.line.location.file, match.line.location.line) not in places:
            yield match


def _if_it_hung(claim: Claim, match: Match, case: Case) -> Claim:
    """A routine line says where the job was, and nothing shows that it stayed there."""
    steps = suitable(match.advice, case.facts.known_problems.context)
    return replace(
        claim,
        summary=f"{claim.summary} If it hung at its last line, a known problem may be why: {match.problem.meaning}",
        evidence=_with_its_line(claim, match, "jobs sometimes hang here"),
        advice=(*claim.advice[:1], *(f"If it hung: {step}" for step in steps[:1]), *steps[1:], *claim.advice[1:]),
        resembles=match,
    )


def _with_its_line(claim: Claim, match: Match, note: str) -> tuple[Cited, ...]:
    at = match.line.location
    is_cited = any((each.location.file, each.location.line) == (at.file, at.line) for each in claim.evidence)
    return claim.evidence if is_cited else (Cited(at, note), *claim.evidence)


def _with_problem(claim: Claim, match: Match, cause: str | None, case: Case) -> Claim:
    problem, at, support = match.problem, match.line.location, claim.support
    assert support is not None
    has_no_news = claim.kind == "nothing-found"
    has_trained = case.facts.progress.began_before(at)  # so its settings were not refused
    if cause and cause != claim.cause and not (has_trained and cause == "launch-config"):
        usual = all_causes().get(cause)  # a site can have its own
        claim = replace(
            claim,
            cause=cause,
            kind=problem.kind or "known-problem",
            action="collect" if usual is None or usual.action == "drain" else None,
            support=replace(support, is_corroborated=False) if case.blame.root else Support(Strength.SUGGESTED),
        )
    claim = replace(claim, advice=()) if claim.unknown_line else claim  # it said to find out what the line means
    own = [step for step in claim.advice if not is_repeat(step, match.advice)]
    advice = (*own, *match.advice) if problem.is_general else (*match.advice, *own)
    root, may_be_a_librarys_bug = case.blame.root, problem.cause == "rank-crash" and not problem.is_general
    if claim.meaning and is_repeat(claim.meaning, [problem.meaning]):  # the same, in more detail
        summary = claim.summary.replace(claim.meaning, problem.meaning)
    elif has_no_news and not problem.is_general:
        summary = f"The end of the log looks like a known problem: {problem.meaning}"
    elif problem.is_general:
        summary = f"{claim.summary} {problem.meaning}".rstrip()
    else:
        summary = f"{claim.summary.replace(claim.guess, '')} This looks like a known problem: {problem.meaning}"
    return replace(
        claim,
        summary=summary,
        evidence=_with_its_line(claim, match, "looks like a known problem"),
        advice=advice,
        general_advice=other_version(root.first) if isinstance(root, Error) and may_be_a_librarys_bug else (),
        resembles=None if problem.is_general else match,
    )
