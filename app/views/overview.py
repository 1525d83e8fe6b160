"""Many jobs: the answer, the hosts, the incidents, and the failures over time."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from stallscope.analyzer.fleet import calendar
from stallscope.analyzer.fleet.calendar import Calendar, Cell
from stallscope.analyzer.fleet.incidents import Incident
from stallscope.analyzer.fleet.overview import Overview
from stallscope.analyzer.fleet.records import Listed, Record
from stallscope.analyzer.wording import amount, counted, duration, rank_ranges, shortened, some_of
from stallscope.app import fleet_phrases, phrases, run_search
from stallscope.app.charts import fleet
from stallscope.app.reports.layout import tone
from stallscope.app.views.elements import Chart, Content, Element, badge, card, command, el, link, table, with_commands

JOB_HEADINGS = ("Verdict", "Culprit", "Job", "GPU-hours>", "Ended")
STATES = {"failed": "failed", "troubled": "had a problem", "finished": "finished", "unknown": "outcome unknown"}
ORDERS = {"ended": "last ended", "name": "name", "cause": "cause", "cost": "most GPU-hours"}
WHAT_IS_SEARCHED = "name, job id, user, host, error, “rank 2”, “out of memory”, “hung”"
_ACTIONS = {
    "drain": "drain the host",
    "fix-job": "fix the job",
    "fix-setup": "fix the setup",
    "collect": "collect more logs",
}
_COST_UNITS = ("GPU-hours", "of them hung", "of them since a checkpoint")
_MOST_HOSTS = 20


@dataclass(frozen=True)
class Links:
    to_job: Callable[[str], str | None]
    to_list: Callable[[dict[str, str]], str | None]
    to_more: str | None = None  # incidents


def page(overview: Overview, jobs: Sequence[Listed], links: Links, unreadable: int, most_incidents: int) -> Content:
    names, days = {job.path: job.name for job in jobs}, calendar.of(jobs)
    charts = [_failures(days, links), _host_map(days, links)]
    return [
        _headline(overview, unreadable, links),
        _drain(overview, names, links),
        _incidents(overview.incidents, names, links, most_incidents),
        el(".halves", charts) if all(charts) else charts,
    ]


def _headline(overview: Overview, unreadable: int, links: Links) -> Element:
    totals = overview.totals
    figures: dict[str, Content] = {"Jobs": link(links.to_list({}), f"{totals.jobs:,}")}
    for state, name in STATES.items():
        if count := getattr(totals, state):
            figures[name.capitalize()] = link(links.to_list({"state": state}), f"{count:,}")
    figures |= {"Could not be read": f"{unreadable:,}"} if unreadable else {}
    labels = ("GPU-hours of failed jobs", "GPU-hours spent hung", "GPU-hours since the last checkpoint")
    costs = zip(labels, fleet_phrases.costs(totals), strict=True)
    figures |= {label: cost for label, cost in costs if totals.failed and cost != fleet_phrases.UNKNOWN}
    look = ".bad" if totals.failed else ".warn" if totals.finished < totals.jobs else ".good"
    how = fleet_phrases.how_to_get_costs(totals)
    return el(
        f"section.card.headline.fleet{look}",
        el("h1", overview.summary),
        el("dl.totals", (el("div", el("dt", name), el("dd", value)) for name, value in figures.items())),
        el("p.note", with_commands(how)) if how else None,
    )


def _drain(overview: Overview, names: dict[str, str], links: Links) -> Content:
    drains = [
        el(
            "li",
            el(
                "div",
                link(links.to_list({"host": each.host}), el("b", each.host)),
                " ",
                fleet_phrases.drained(each, names),
            ),
            (el("pre", f"{phrases.where(line)}: {line.text.strip()}") for line in each.evidence[:1]),
            el("p", command(each.command)),
        )
        for each in overview.drain[:_MOST_HOSTS]
    ]
    watched = [
        el("li", link(links.to_list({"host": each.host}), el("b", each.host)), each.summary.removeprefix(each.host))
        for each in overview.watch[:_MOST_HOSTS]
    ]
    more = some_of((each.host for each in overview.drain[_MOST_HOSTS:]), 200)
    return [
        card("Hosts to drain", el("ul.evidence", drains), el("p", f"Also {more}.") if more else None)
        if drains
        else None,
        card("Hosts to watch", el("ul.findings", watched), note="Not enough evidence to drain them")
        if watched
        else None,
    ]


def _incidents(incidents: Sequence[Incident], names: dict[str, str], links: Links, most: int) -> Element | None:
    rows = [
        [
            link(links.to_list({"incident": each.fingerprint}), el("b", counted(each.count, "job"))),
            [
                badge(each.cause, f".{tone(each.cause)}"),
                None if each.failed else badge("not fatal"),
                el("code.fault", re.sub(rf"^{re.escape(each.cause)} \(([^)]*)\)", r"\1", each.signature)),
                el("div.note", with_commands(each.first_step or "")),
            ],
            el("span.nowrap", _ACTIONS.get(each.action, each.action)),
            *(
                el("span", cost, data_unit=unit)
                for cost, unit in zip(fleet_phrases.costs(each), _COST_UNITS, strict=True)
            ),
            el("span.nowrap.dim", fleet_phrases.seen(each)) if each.first_seen else None,
            link(links.to_job(each.example), shortened(names[each.example], 80)),
        ]
        for each in incidents[:most]
    ]
    headings = ("Jobs", "Incident", "Action", *(f"{name}>" for name in fleet_phrases.COST_HEADINGS), "Dates", "Example")
    note: list[Content] = [f"Jobs grouped by fault. {fleet_phrases.INCIDENT_ORDER} All costs are in GPU-hours."]
    if incidents[most:]:
        note += [
            f" Showing {most:,} of {len(incidents):,}. ",
            link(links.to_more, "Show more") if links.to_more else None,
        ]
    return card("Incidents", table(headings, rows, ".incidents"), note=note) if rows else None


def _failures(days: Calendar, links: Links) -> Element | None:
    if not days.by_cause:
        return None
    chart = Chart("failures", fleet.failures(days, links.to_list))
    note = f"Not shown: {days.undated:,} that are older or have no date" if days.undated else None
    return card("Failures by day", chart, note=note)


def _host_map(days: Calendar, links: Links) -> Element | None:
    """A table, so that it can be used by keyboard."""
    rows = (
        el(
            "tr",
            el("th", link(links.to_list({"host": host}), shortened(host, 28))),
            (_cell(cell, host, day, links) for cell, day in zip(cells, days.host_days, strict=True)),
        )
        for host, cells in days.by_host.items()
    )
    labels = [
        day[5:] if not n or day[:7] != days.host_days[n - 1][:7] else day[8:] for n, day in enumerate(days.host_days)
    ]
    note = "Red and bold where the host itself was at fault."
    if days.hosts_with_failures > len(days.by_host):
        note += f" Showing {len(days.by_host)} of {days.hosts_with_failures:,} hosts."
    return (
        card("Failed jobs by host and day", table(["Host", *labels], rows, ".days"), note=note)
        if days.by_host
        else None
    )


def _cell(cell: Cell, host: str, day: str, links: Links) -> Element:
    look = ".named" if cell.named else ".failed" if cell.failed else ".ran" if cell.jobs else ""
    title = f"{host}, {day}: {cell.failed} of {counted(cell.jobs, 'job')} failed; {cell.named} because of this host"
    to_list = links.to_list({"host": host, "day": day, "state": "failed"})
    shown = link(to_list, str(cell.failed)) if cell.failed else "·" * bool(cell.jobs)
    return el(f"td{look}", shown, title=title if cell.jobs else None)


def job_cells(record: Record) -> list[Content]:
    """Under JOB_HEADINGS."""
    job = record.accounting
    culprit = phrases.blamed(record.culprit_ranks, record.culprit_hosts, record.culprit_gpus)
    facts = [
        "outcome unknown" if record.outcome == "unknown" else record.outcome,
        job.user,
        job.gpus and counted(job.gpus, "GPU"),
        job.elapsed_seconds and duration(job.elapsed_seconds),
    ]
    return [
        el(
            "div.nowrap",
            el(f"span.badge.{tone(record.cause)}", record.cause, title=record.headline),
            el("div.note", f"{record.confidence} confidence"),
            data_keywords=run_search.keywords(record),  # for the search in an HTML report
            data_ranks=rank_ranges(record.culprit_ranks),
        ),
        culprit,
        el("span.dim", ", ".join(str(fact) for fact in facts if fact)),
        None if job.gpu_hours is None else el("span", amount(job.gpu_hours), data_unit="GPU-h"),
        el("span.nowrap.dim", job.ended[:16].replace("T", " ")) if job.ended else None,
    ]
