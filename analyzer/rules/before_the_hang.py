"""What came before a hang whose reason is open: a line that one rank alone printed, or the phase of the job."""

from collections import defaultdict

from msgspec.structs import replace

from stallscope.analyzer import wording
from stallscope.analyzer.blame.nodes import Hang
from stallscope.analyzer.records.locations import Cited
from stallscope.analyzer.records.sampled_lines import SampledLine
from stallscope.analyzer.rules.claims import MISMATCHES, Case, Claim, quoted
from stallscope.parsers.lines.signs import has

_OPEN = ("stuck", "frozen", "only-victims", "silent-hang", "transfer-hung", "silent", "finished-first")
_MOST_RANKS, _FIRST_COLLECTIVES = 256, 20
_TOGETHER = (
    "Let all ranks skip or stop together: all-reduce the condition before you test it. A rank that decides alone "
    "gets out of step with the others."
)
_UNEVEN = (
    "Check that every rank gets the same number of batches. That is the usual reason for a hang at the end of an epoch."
)
_SET_UP = (
    "Check that every rank started, has its own GPU, and can reach the others. The job hung in one of its first "
    "collectives, which points at the setup."
)
_SET_UP_OF_NCCL = (
    "The job hung in one of its first collectives, so check the setup: try `NCCL_P2P_DISABLE=1` on one host, or set "
    "`NCCL_SOCKET_IFNAME` on several, and give each rank its own GPU."
)


def added_to(claim: Claim, case: Case) -> Claim:
    hang = case.blame.hang
    if hang is None or claim.first_step or not (claim.cause in MISMATCHES or claim.kind in _OPEN):
        return claim
    if line := _printed_alone(hang, claim, case):
        ranks = frozenset([line.rank or 0])
        quote = quoted(line.text)
        return replace(
            claim,
            summary=f"{claim.summary} Before that, only {wording.name_ranks(ranks)} printed: {quote}.",
            evidence=(Cited(line.location, f"only {wording.name_ranks(ranks)} printed this"), *claim.evidence),
            ranks=claim.ranks or (ranks if claim.cause in MISMATCHES else frozenset()),
            first_step=_TOGETHER if line.says("leaves-the-others") else "",
        )
    step = _by_the_phase(hang, case) if claim.cause in ("straggler", "inconclusive", "collective-mismatch") else None
    if step == _SET_UP and "nccl" in case.facts.known_problems.context():
        step = _SET_UP_OF_NCCL
    return replace(claim, advice=(*claim.advice[:1], step, *claim.advice[1:])) if step else claim


def _printed_alone(hang: Hang, claim: Claim, case: Case) -> SampledLine | None:
    """Rank 0 is often the only one that prints at all, so its lines count only where the others print too."""
    facts = case.facts
    ordinary = ~has("no-statement", "launcher", "error", "plain-bug")
    if not facts.roster.processes.tags_are_ranks or len(facts.progress.ranks) > _MOST_RANKS:
        return None
    errors = {(each.location.file, each.location.line) for each in case.blame.failures}
    by_line: dict[tuple[str, tuple[float, int]], list[SampledLine]] = defaultdict(list)
    for line in facts.progress.kinds_where(ordinary):
        is_later = hang.location and hang.location.is_before(line.location)
        if line.rank is not None and not is_later and (line.location.file, line.location.line) not in errors:
            by_line[line.template, line.position].append(line)
    do_all_print = (
        len({line.rank for own in by_line.values() for line in own}) > 1 and len(facts.progress.last_steps) > 1
    )
    last = (
        {line.location for rank in claim.ranks for line in facts.last_words.of(rank)[-1:]}
        if facts.progress.recent
        else set()
    )
    alone = [
        line
        for (line, *others) in by_line.values()
        if not others
        and (line.rank or do_all_print)
        and facts.progress.began_before(line.location)
        and (line.says("leaves-the-others") or line.location in last)
        and (not claim.ranks or line.rank in claim.ranks)
    ]
    cited = {each.location for each in claim.evidence}
    return alone[-1] if len({line.rank for line in alone}) == 1 and alone[-1].location not in cited else None


def _by_the_phase(hang: Hang, case: Case) -> str | None:
    training = case.facts.progress.training
    positions = [wait.call.position[1] for wait in hang.waiting.waits if wait.call.position and not wait.call.group]
    if not training.ends:
        return _SET_UP if positions and max(positions) <= _FIRST_COLLECTIVES else None
    last = training.ends[-1]
    is_at_its_end = last.epoch is not None and last.total and last.total > 2 and training.is_near(last.total)
    return _UNEVEN if is_at_its_end and hang.waiting.stood_still else None
