"""Compare a run with a good one: step time, negotiation latency, transports, versions, and messages that are new."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import polars as pl

from stallscope.analyzer import wording
from stallscope.analyzer.diagnosis.judgement import Judged
from stallscope.analyzer.diagnosis.verdict import ROLE_ORDER
from stallscope.analyzer.printed.places import Place
from stallscope.analyzer.printed.severity import Severities
from stallscope.analyzer.result import Diagnosis, Evidence, Finding, Role
from stallscope.parsers.lines import patterns

REGRESSION = "regression-"
# How many times, and how many milliseconds, a figure must grow to be more than jitter.
_THRESHOLDS = {"step time": (1.15, 1), "step time by the log": (1.15, 1), "negotiation latency": (1.5, 5)}
_SLOWER_TRANSPORTS = {"NET/IB": "NET/Socket", "P2P": "SHM"}
_VARYING = r"[\w.-]*[0-9][\w.-]*|std(?:out|err)|\b(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun) [A-Z][a-z]{2}\b|/\S*/|[^A-Za-z]"
_STEP = re.compile(r"(?i)(?:step|iter(?:ation)?)\D{0,8}([0-9]{1,12})")
_FEWEST_STEPS, _FEWEST_SECONDS = 10, 20
_MOST_MESSAGES = 5000


@dataclass(frozen=True)
class Profile:
    milliseconds: Mapping[str, float]  # by the names in _THRESHOLDS
    transports: frozenset[str]
    versions: Mapping[str, str]
    messages: Mapping[str, Evidence] | None  # errors and warnings, by their words; None without a log


def profile(job: Judged, diagnosis: Diagnosis) -> Profile:
    timing, hosts = job.case.facts.measured.timing if job.case.facts.measured else None, diagnosis.topology.hosts
    figures = {
        "step time": timing.step_ms if timing else None,
        "negotiation latency": timing.latency.p50_ms if timing and timing.latency else None,
        "step time by the log": _logged_step_ms(job),
    }
    versions: dict[str, set[str | None]] = {
        "driver": {host.driver for host in hosts},
        "CUDA": {host.cuda for host in hosts},
        "NCCL": {(event.detail or "").partition("+")[0] for event in job.output.events.about("nccl-version")},
    }
    return Profile(
        {name: ms for name, ms in figures.items() if ms is not None},
        frozenset(transport for host in hosts for transport in host.transports),
        {name: listed for name, seen in versions.items() if (listed := ", ".join(sorted(filter(None, seen))))},
        _messages(job) if job.output.run.has("lines") else None,
    )


def _logged_step_ms(job: Judged) -> float | None:
    """From a rank's first progress line to its last, if one counter runs through them."""
    last = job.output.progress.latest
    first = next(
        (m for m in job.output.progress.first if last and (m.rank, m.place.file) == (last.rank, last.place.file)), None
    )
    if not first or not last or "epoch" in last.text.lower():  # a counter may start again in each epoch
        return None
    began, ended, seconds = _STEP.search(first.text), _STEP.search(last.text), first.place.seconds_until(last.place)
    steps = int(ended[1]) - int(began[1]) if began and ended else 0
    return 1000 * seconds / steps if seconds and seconds >= _FEWEST_SECONDS and steps >= _FEWEST_STEPS else None


def _messages(job: Judged) -> dict[str, Evidence]:
    text = pl.col("text").str.replace_all(patterns.ESCAPES, "")
    rows = (
        job.output.run.scan("lines")
        .filter(Severities(job.output.run).at_least("warning"))
        .select("file", "line", text.str.head(400))
        .with_columns(words=pl.col("text").str.replace_all(_VARYING, "").str.head(80))
        .unique("words", keep="first", maintain_order=True)
        .head(_MOST_MESSAGES)
    )
    return {words: job.output.evidence(Place(*at), "not in the baseline") for *at, words in rows.collect().iter_rows()}


def compared(diagnosis: Diagnosis, own: Profile, good: Profile) -> Diagnosis:
    """With the comparison's findings, first in their role."""
    changes = [*_slower(own, good), *_other_transports(own, good), *_new_messages(own, good)]
    versions = [
        f"{name} {good.versions[name]} is now {value}"
        for name, value in own.versions.items()
        if good.versions.get(name, value) != value
    ]
    found: list[tuple[Role, str, str, tuple[Evidence, ...]]] = [("contributing", *change) for change in changes]
    if versions:
        role: Role = "contributing" if changes or diagnosis.verdict.cause != "healthy" else "harmless"
        found.append((role, "changed-versions", f"Versions differ from the baseline: {'; '.join(versions)}.", ()))
    found.append(("harmless", "baseline", _coverage(own, good), ()))
    attempt = diagnosis.verdict.attempt
    added = [Finding(role, None, kind, attempt, (), (), summary, evidence) for role, kind, summary, evidence in found]
    return replace(
        diagnosis, findings=tuple(sorted([*added, *diagnosis.findings], key=lambda f: ROLE_ORDER.index(f.role)))
    )


_Change = tuple[str, str, tuple[Evidence, ...]]


def _slower(own: Profile, good: Profile) -> Iterator[_Change]:
    both = own.milliseconds.keys() & good.milliseconds.keys()
    for name, (times, least) in _THRESHOLDS.items():
        if name in both and not (name.endswith("log") and "step time" in both):
            now, before = own.milliseconds[name], good.milliseconds[name]
            if now >= times * before and now - before >= least:
                kind = REGRESSION + ("step-time" if name.startswith("step") else "latency")
                yield kind, f"The {name} is {now:,.1f} ms, up from {before:,.1f} ms in the baseline.", ()


def _other_transports(own: Profile, good: Profile) -> Iterator[_Change]:
    if own.transports and good.transports and own.transports != good.transports:
        gained, lost = own.transports - good.transports, good.transports - own.transports
        is_slower = any(fast in good.transports and slow in gained for fast, slow in _SLOWER_TRANSPORTS.items())
        now, before = (", ".join(sorted(each.transports)) for each in (own, good))
        kind = f"{REGRESSION}transport" if is_slower or (lost == {"P2P"}) else "changed-transports"
        yield kind, f"NCCL uses {now}, where the baseline used {before}.", ()


def _new_messages(own: Profile, good: Profile) -> Iterator[_Change]:
    if own.messages and good.messages is not None:
        new = [evidence for words, evidence in own.messages.items() if words not in good.messages]
        if new:
            summary = f"Errors or warnings that the baseline lacks: {wording.counted(len(new), 'kind')} of line."
            yield f"{REGRESSION}new-messages", summary, tuple(new[:6])


def _coverage(own: Profile, good: Profile) -> str:
    both = own.milliseconds.keys() & good.milliseconds.keys()
    aspects = {
        "step time": any(name.startswith("step") for name in both),
        "negotiation latency": "negotiation latency" in both,
        "transports": own.transports and good.transports,
        "versions": own.versions.keys() & good.versions.keys(),
        "messages": own.messages is not None and good.messages is not None,
    }
    done, lacking = (
        ", ".join(name for name, can in aspects.items() if bool(can) == wanted) for wanted in (True, False)
    )
    return f"Compared with the baseline: {done or 'nothing'}." + f" Not in both runs: {lacking}." * bool(lacking)
