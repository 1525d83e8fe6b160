"""A rank died of its own exception, assertion or signal, and no catalogued error explains it."""

from collections.abc import Iterator

from stallscope.analyzer import wording
from stallscope.analyzer.blame import attribution
from stallscope.analyzer.facts.exits import CRASH_SIGNALS, SIGABRT, Exit, ranks_of
from stallscope.analyzer.facts.fatal_exceptions import ERROR_ROLES, fatal_exceptions, is_near
from stallscope.analyzer.facts.job import Job
from stallscope.analyzer.printed.events import Event
from stallscope.analyzer.result import Confidence
from stallscope.analyzer.rules.claims import Cited, Claim, cite


def find(job: Job) -> Iterator[Claim]:
    if fatal := fatal_exceptions(job):
        yield _from_exceptions(job, fatal)
    elif signals := [ended for ended in job.exits if _is_own_crash(job, ended)]:
        yield _from_signals(job, signals)


def _from_exceptions(job: Job, fatal: list[Event]) -> Claim:
    first, ranks = fatal[0], attribution.ranks_behind(job, fatal)
    who = wording.capitalized(job.describe(ranks))
    choices = [
        line for line in job.on("device-choice") if line.place.is_before(first.place) and is_near(line, first, 20)
    ]
    if "IndexError" in first.text and choices:
        summary = f"{who} found no GPU at index hvd.local_rank(): the host has fewer visible GPUs than ranks."
        return Claim("gpu-binding", "no-such-gpu", summary, cite(choices[:1]) + cite(fatal), "high", ranks)
    is_last_word = job.progress.lines_after(first.place, first.rank) <= 0
    confidence: Confidence = "medium" if job.has_failed or job.victims or job.hang or is_last_word else "low"
    has_company = len(job.victim_ranks) >= len(ranks) or not job.victims
    is_fatal = job.has_failed or first.is_uncaught or (len(ranks) > 1 and ranks == job.ranks)
    if first.rank is not None and has_company and is_fatal and not job.outlived(first):
        confidence = "high"
    where = f" at {first.detail}" if first.detail else ""
    return Claim(
        cause="rank-crash",
        kind="exception",
        summary=f"{who} died of an error{where}: {wording.shortened(first.text, 140).rstrip('.')}.",
        evidence=cite(fatal),
        confidence=confidence,
        otherwise="consequence",
        ranks=ranks,
    )


def _is_own_crash(job: Job, ended: Exit) -> bool:
    if ended.signal not in CRASH_SIGNALS or job.is_aftermath(ended.event):
        return False
    if (
        ended.signal == SIGABRT
        and job.is_pytorch
        and not (ended.ranks and job.victim_ranks - ended.ranks and not job.hang)
    ):
        return False  # the watchdog aborts the ranks that waited
    printers = [None, *list(ended.ranks)[:64]]
    said = [e for printer in printers for e in job.events_by_printer.get(printer, []) if e.role in ERROR_ROLES]
    # Where few ranks complained, the nameless one that crashed is likelier to be one of the many.
    if not ended.ranks and (ended.signal == SIGABRT or not 0 < 2 * len(job.victim_ranks) < len(job.ranks)):
        said = job.victims + job.in_role("suspect")
    # Frameworks abort on errors that are not their own, and crash while tearing down. Untagged lines may be a peer's.
    own = [e for e in said if (e.rank is not None or ended.signal == SIGABRT) and not job.outlived(e)]
    return all(ended.event.place.is_before(event.place) for event in own)


def _from_signals(job: Job, signals: list[Exit]) -> Claim:
    signal = signals[0].signal or 0
    same = [ended for ended in signals if ended.signal == signal]
    ranks = ranks_of(same)
    evidence = tuple(Cited(ended.event.place) for ended in (same[0], *[e for e in same[1:] if e.ranks][-1:]))
    return Claim(
        cause="rank-crash",
        kind="signal",
        summary=f"{wording.capitalized(job.describe(ranks))} died of {CRASH_SIGNALS[signal]} (signal {signal}).",
        evidence=evidence,
        confidence="low" if signal == SIGABRT else "high" if signal == 11 else "medium",
        ranks=ranks,
        advice=("Rerun with PYTHONFAULTHANDLER=1 to see the Python line; `ulimit -c unlimited` keeps a core file.",),
        usual_advice=False,
    )
