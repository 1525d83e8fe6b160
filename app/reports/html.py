"""One file that opens offline: the dashboard's pages below each other, with the evidence in its context."""

import base64
import hashlib
from collections.abc import Iterator, Sequence
from html import escape
from importlib.resources import files
from urllib.parse import urlencode

import orjson
from plotly.offline import get_plotlyjs

from stallscope.analyzer.fleet import calendar
from stallscope.analyzer.fleet.records import Listed
from stallscope.app.charts.style import CONFIG
from stallscope.app.inert import inert
from stallscope.app.reports.contents import Contents, JobReport
from stallscope.app.scene import Anchors, Scene
from stallscope.app.views import flight_recorder, gpus, negotiation, overview, ranks, steps, verdict
from stallscope.app.views.elements import Chart, Content, Element, Node, card, el, flattened, link, table
from stallscope.app.views.fields import choice, text_box
from stallscope.app.views.log_lines import listing
from stallscope.parsers.own_reports import MARKER

_MOST_BYTES = 7_800_000
_MOST_HOSTS = 8
_MOST_ROWS = 2500
_MOST_HOSTS_OF_A_ROW = 16
_MOST_TOLD = 200
_DRAW = """for (const chart of document.querySelectorAll("[data-figure]")) {
  const { data, layout, config } = JSON.parse(chart.dataset.figure);
  Plotly.newPlot(chart, data, layout, config).then(() =>
    chart.on("plotly_click", ({ points: [{ customdata }] }) => { if (customdata) location.hash = customdata; }));
}"""


def _assets() -> tuple[str, str, str]:
    style, copying = (
        (files("stallscope.app.views") / name).read_text(encoding="utf-8") for name in ("style.css", "copy.js")
    )
    return style, copying, get_plotlyjs().replace("</script", r"<\/script")


def render(contents: Contents) -> str:
    told = contents.examples_first[:_MOST_TOLD]
    opening = _html(_survey(contents, told) if contents.is_survey else None)
    room = _MOST_BYTES - len("".join([*_assets(), opening]).encode())
    jobs = [_sections(job, number) for number, job in enumerate(told)]
    shown: list[list[str]] = [[] for _ in jobs]
    is_cut = len(told) < len(contents.jobs)
    # Every job's verdict gets its room before any job's charts.
    for number, section in [
        *((n, next(job)) for n, job in enumerate(jobs)),
        *((n, s) for n, job in enumerate(jobs) for s in job),
    ]:
        if (size := len((text := _html(section)).encode())) <= room:
            shown[number].append(text)
            room -= size
        else:
            is_cut = True
    cut = el("p.notice", "Parts were left out to keep this file small; the JSON report has every verdict.")
    body = "\n".join([opening, *(text for job in shown for text in job), _html(cut if is_cut else None)])
    title = f"{len(contents.jobs)} jobs" if contents.is_survey else escape(contents.jobs[0].diagnosis.verdict.cause)
    return _document(title, body)


def of_page(title: str, content: Content) -> str:
    return _document(title, _html(content))


def _document(title: str, body: str) -> str:
    style, copying, plotly = _assets()
    scripts = [plotly, _DRAW, copying] if "<div data-figure=" in body else [copying]
    if '<div id="runs">' in body:
        scripts.append((files(__package__) / "runs.js").read_text(encoding="utf-8"))
    hashes = " ".join(
        f"'sha256-{base64.b64encode(hashlib.sha256(each.encode()).digest()).decode()}'" for each in scripts
    )
    return f"""<!DOCTYPE html>
{MARKER}
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
  content="default-src 'none'; style-src 'unsafe-inline'; img-src data: blob:; script-src {hashes}">
<title>stallscope: {title}</title><style>{style}</style></head>
<body><main class="stack report">{body}</main>
{"".join(f"<script>{script}</script>" for script in scripts)}</body></html>
"""


def _sections(job: JobReport, number: int) -> Iterator[Content]:
    byline = el("p.byline", el("b", "stallscope"), job.title or job.name, id=f"job-{number}")
    if job.illustrations is None:
        yield [byline, verdict.answer(job.diagnosis)]
        return
    details, excerpts, spans = job.illustrations.details, job.illustrations.excerpts, job.illustrations.spans
    dumps = details.recorder.cited if details.recorder else ()
    places = [*((each.file, each.line) for each in excerpts), *((part.file, None) for part in dumps)]
    anchors = Anchors({place: f"line-{number}-{nth}" for nth, place in enumerate(places)})
    scene = Scene(job.diagnosis, details, anchors)
    yield [byline, verdict.page(scene)]
    yield [el("h2.part", "Ranks"), ranks.page(scene)]
    if recorder := details.recorder:
        yield [el("h2.part", "Flight Recorder"), flight_recorder.last_calls(scene, recorder)]
        for part in dumps:
            yield el("div", flight_recorder.dump(scene, recorder, part), id=anchors.by_place[part.file, None])
    if details.steps or details.metrics:
        yield [el("h2.part", "Steps"), steps.page(scene)]
    if spans:
        figures = negotiation.figures(scene, len(details.timelines) - 1)
        yield [el("h2.part", "Negotiation"), figures, card("Spans", negotiation.spans(spans, None))]
    if details.machines:
        yield [el("h2.part", "GPUs"), gpus.page(scene, count=_MOST_HOSTS)]
    for nth, each in enumerate(excerpts):
        focus = (each.lines[0].file, each.line)
        lines = listing(each.lines, {focus[0]: f"{each.file}:{each.line}"}, lambda _: None, focus)
        heading = None if nth else el("h2.part", "The evidence in context")
        yield [heading, el("section.card.excerpt", lines, id=anchors.by_place[each.file, each.line])]


def _survey(contents: Contents, told: Sequence[JobReport]) -> Content:
    anchors = {job.name: f"#job-{number}" for number, job in enumerate(told)}
    links = overview.Links(anchors.get, lambda filters: f"#runs?{urlencode(filters)}")
    jobs = sorted(contents.listed, key=lambda job: job.record.state != "failed")[:_MOST_ROWS]
    causes = sorted({job.record.cause for job in jobs})
    controls = el(
        "form.controls",
        text_box("Search", "q", "", overview.WHAT_IS_SEARCHED, ".wide"),
        choice("State", "state", {"": "any", **overview.STATES}, ""),
        choice("Cause", "cause", {"": "any"} | {cause: cause for cause in causes}, ""),
        choice("Sort by", "sort", {"": "as given", **overview.ORDERS}, ""),
    )
    hosts = {*calendar.of(contents.listed).by_host, *(each.host for each in contents.overview.drain)}
    hosts |= {each.host for each in contents.overview.watch}
    runs = table(["Name", *overview.JOB_HEADINGS], (_row(job, anchors.get(job.path), hosts) for job in jobs), ".runs")
    count = el(".pager", el("span.dim", role="status"), link("#runs?", "Show all runs", look=".button"))
    cut = f"{len(jobs):,} of {len(contents.jobs):,}; the JSON report has all" * (len(jobs) < len(contents.jobs))
    unread = [el("li", f"{each.path[:200]}: {each.error[:200]}") for each in contents.unreadable[:_MOST_TOLD]]
    return [
        overview.page(contents.overview, contents.listed, links, len(contents.unreadable), _MOST_TOLD),
        el("div", card("Runs", controls, runs, count, note=cut), id="runs"),
        card("Not read", el("ul.findings", unread)) if unread else None,
    ]


def _row(job: Listed, href: str | None, linked_hosts: set[str]) -> Element:
    record, cost = job.record, job.record.accounting
    cells = [link(href, el("b", job.name[:200])), *overview.job_cells(record)]
    return el(
        "tr",
        (el("td.number" if number == 4 else "td", cell) for number, cell in enumerate(cells)),
        data_state=record.state,
        data_cause=record.cause,
        data_incident=record.incident,
        data_host=" ".join(
            dict.fromkeys(
                (
                    *record.culprit_hosts,
                    *record.hosts[:_MOST_HOSTS_OF_A_ROW],
                    *(host for host in record.hosts if host in linked_hosts),
                )
            )
        ),
        data_day=(cost.ended or "")[:10],
        data_ended=cost.ended,
        data_cost=str(cost.gpu_hours or 0),
        data_words=inert(f"{cost.job_id or ''} {record.signature[:80]}").lower(),
    )


def _html(content: Content) -> str:
    return "".join(map(_markup, flattened(content)))


def _markup(node: Node) -> str:
    if isinstance(node, str):
        return _escaped(node)
    if isinstance(node, Chart):
        figure = orjson.dumps(node.figure.to_plotly_json() | {"config": CONFIG}).decode()
        return f"<div data-figure='{_escaped(figure).replace('&quot;', chr(34))}'></div>"
    attributes = "".join(f' {name}="{_escaped(str(value))}"' for name, value in node.attributes.items())
    return f"<{node.tag}{attributes}>{_html(node.children)}</{node.tag}>"


def _escaped(text: str) -> str:
    """Also for a CI runner, which reads what is printed."""
    return escape(text).replace("##", "&#35;&#35;")
