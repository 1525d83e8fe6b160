"""The sections below a report's answer: other findings, the order of events, the timing and the hosts."""

from collections import defaultdict
from collections.abc import Iterator

from rich.filesize import decimal

from stallscope.analyzer import Diagnosis
from stallscope.analyzer.result import BASELINE, REGRESSION, Evidence, Finding, Link, Pace, Timing, Topology
from stallscope.analyzer.wording import (
    capitalized,
    counted,
    duration,
    milliseconds,
    name_ranks,
    name_tensors,
    some_of,
)
from stallscope.app import phrases
from stallscope.app.reports.blocks import Fact, Item, Note, Priority, Section

_MOST_FINDINGS = 30
_MOST_FINDINGS_BY_DEFAULT = 2
_MOST_TIMELINES = 2
_MOST_RANKS = 3
_MOST_HOST_KINDS = 4
_SMALLEST_SHARE_SHOWN = 0.01
_ROLES = {"contributing": "may matter", "consequence": "side effect", "harmless": "harmless"}
_STATES = {
    "killed": "got killed",
    "left": "exited",
    "absent": "never arrived",
    "diverged": "took another path",
    "skipped": "never made that call",
}


def sections(diagnosis: Diagnosis) -> Iterator[Section]:
    yield Section("Other findings", list(_findings(diagnosis)))
    chain = diagnosis.verdict.chain
    yield Section("From cause to effect", [_link(each) for each in chain] if len(chain) > 1 else ())
    yield _story(diagnosis)
    for file, timing in [(each.file, each.timing) for each in diagnosis.timelines if each.timing][:_MOST_TIMELINES]:
        title = (
            f"Timing of {counted(timing.steps, 'step')} in {file}, after {duration(timing.warm_up_seconds)} of warm-up"
        )
        yield Section(title, list(_timing(timing, phrases.cache_hides_who_is_late(diagnosis))))
    if diagnosis.pace and diagnosis.pace.source != "timeline":
        yield Section("Step time", list(_step_times(diagnosis.pace)))
    yield Section("Hosts", list(_hosts(diagnosis.topology)))


def _findings(diagnosis: Diagnosis) -> Iterator[Item | Note]:
    """By default only those that add to the answer, or whose line would worry a reader of the log."""
    others = [each for each in diagnosis.findings if each.role != "root-cause" and each.kind != BASELINE]
    room = _MOST_FINDINGS_BY_DEFAULT
    for each in others[:_MOST_FINDINGS]:
        is_own = each.attempt == diagnosis.verdict.attempt
        is_shown = room > 0 and is_own and _is_news(each, diagnosis)
        room -= is_shown
        label = _ROLES[each.role] if is_own else "other attempt"
        yield Item(capitalized(each.summary), label, each.evidence[:2], Priority.LOW if is_shown else Priority.VERBOSE)
    if more := len(others[_MOST_FINDINGS:]):
        yield Note(f"The JSON report lists {more:,} more.")


def _is_news(finding: Finding, diagnosis: Diagnosis) -> bool:
    """Beside a cause that is known, nobody needs to hear that another line is harmless."""
    is_open = diagnosis.verdict.cause in ("healthy", "inconclusive")
    adds = finding.role == "contributing" and not finding.kind.startswith(REGRESSION)
    is_cited = any(phrases.is_cited(each, diagnosis.verdict) for each in finding.evidence[:1])
    return not is_cited and (
        (adds and diagnosis.verdict.confidence != "high") or (is_open and (adds or finding.looks_alarming))
    )


def _link(link: Link) -> Item:
    who = name_ranks(link.ranks) if link.ranks else "other ranks"
    places = "".join(f" in {place}" for place in (link.call, link.group) if place)
    evidence = [link.evidence] if link.evidence else []
    return Item(f"{capitalized(who)} {_STATES.get(link.state, link.state)}{places}", evidence=evidence)


def _story(diagnosis: Diagnosis) -> Section:
    story, timelines = diagnosis.story, {each.file for each in diagnosis.timelines}
    days = sorted({moment.time[:10] for moment in story.moments if moment.time})
    items = [
        Item(
            moment.text + ("" if moment.order_is_known else " (order uncertain)"),
            (moment.time or "")[5 if len(days) > 1 else 11 :].replace("T", " "),
            [Evidence(moment.file, moment.line, "", "", 0 if moment.file in timelines else None)],
        )
        for moment in story.moments
    ]
    clock = f" ({days[0]}, {'UTC' if story.clock == 'utc' else 'local time'})" if days else ""
    notes = map(Note, story.notes if days else ())
    return Section(f"Order of events{clock}", [*items, *notes] if len(items) > 1 else ())


def _timing(timing: Timing, is_hidden: bool) -> Iterator[Fact]:
    split = timing.split
    yield Fact(
        "Step",
        f"median {timing.step_ms:,.1f} ms; on average {split.waiting_ms:,.1f} waiting for ranks, "
        f"{split.queueing_ms:,.1f} queueing, {split.copying_ms:,.1f} copying, "
        f"{split.transfer_ms:,.1f} transfer, {split.other_ms:,.1f} other",
    )
    if latency := timing.latency:
        yield Fact(
            "Negotiation",
            f"p50 {latency.p50_ms:,.1f} ms, p90 {latency.p90_ms:,.1f}, p99 {latency.p99_ms:,.1f}, max "
            f"{latency.max_ms:,.1f}; longest in total: {name_tensors([timing.slowest_tensors[0].tensor])}",
        )
    if rate := timing.bandwidth_bytes_per_second:
        yield Fact("Data", f"{decimal(timing.bytes_per_step)} per step, at {decimal(rate)}/s while transferring")
    costly = sorted(
        (rank for rank in timing.ranks if rank.share_of_run >= _SMALLEST_SHARE_SHOWN),
        key=lambda rank: -rank.share_of_run,
    )
    if is_hidden and not timing.late_ranks:
        yield Fact("Time lost", "the response cache hides which rank is late")
    elif costly:
        shares = ", ".join(f"{rank.share_of_run:.0%} to rank {rank.rank}" for rank in costly[:_MOST_RANKS])
        yield Fact("Time lost", shares + ("" if timing.late_ranks else " (jitter: no rank stands out)"))


def _step_times(pace: Pace) -> Iterator[Fact]:
    """The job's step, and the slow ranks beside another."""
    if pace.source == "log":
        yield Fact("Step", f"about {milliseconds(pace.step_ms)}, from the log")
        if not pace.slow_ranks:
            return
    else:
        yield Fact(
            "Step", f"median {milliseconds(pace.step_ms)}, of {counted(pace.steps, 'step')} in the {pace.source}"
        )
    slow = [each.rank for each in pace.slow_ranks[:_MOST_RANKS]]
    others = [each for each in pace.ranks if each.rank not in {slow.rank for slow in pace.slow_ranks}]
    for each in (*(each for each in pace.ranks if each.rank in slow), *others[:1]):
        shown = {phase: ms for phase, ms in each.phases_ms.items() if ms >= _SMALLEST_SHARE_SHOWN * each.step_ms}
        if shown.keys() - {"other"}:
            parts = ", ".join(f"{ms:,.1f} {phase}" for phase, ms in shown.items())
            yield Fact("A process" if each.rank is None else f"Rank {each.rank}", f"on average, in ms: {parts}")


def _hosts(topology: Topology) -> Iterator[Item]:
    """Hosts that are set up alike share a line."""
    alike = defaultdict(list)
    for host in topology.hosts:
        versions = (
            f"{name} {value}"
            for name, value in (("driver", host.driver), ("CUDA", host.cuda), ("NCCL", host.nccl))
            if value
        )
        if setup := ", ".join([*host.transports, *host.interfaces[:2], *versions]):
            alike[setup].append(host)
    for setup, group in sorted(alike.items(), key=lambda item: len(item[1]))[:_MOST_HOST_KINDS]:
        ranks = [rank for host in group for rank in host.ranks]
        names = some_of(host.name or "unnamed" for host in group) + (f" ({name_ranks(ranks)})" if ranks else "")
        yield Item(f"{names}: {setup}")
