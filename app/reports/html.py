"""One file that opens offline: the dashboard's pages below each other, with the evidence in its context."""

import base64
import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from html import escape
from importlib.resources import files

import orjson
from plotly.offline import get_plotlyjs

from stallscope.analyzer.explore.model import Details
from stallscope.analyzer.result import Evidence
from stallscope.app.charts.style import CONFIG
from stallscope.app.reports import survey_tables
from stallscope.app.reports.contents import MARKER, Contents, JobReport
from stallscope.app.scene import Scene
from stallscope.app.views import gpus, negotiation, ranks, steps, verdict
from stallscope.app.views.elements import Chart, Content, Node, card, el, flattened, table
from stallscope.app.views.log_lines import listing

_MOST_BYTES = 7_800_000
_MOST_HOSTS = 8
_MOST_ROWS = 1000
_DRAW = """for (const chart of document.querySelectorAll("[data-figure]")) {
  const { data, layout, config } = JSON.parse(chart.dataset.figure);
  Plotly.newPlot(chart, data, layout, config).then(() =>
    chart.on("plotly_click", ({ points: [{ customdata }] }) => { if (customdata) location.hash = customdata; }));
}"""


@dataclass(frozen=True)
class _Anchors:
    by_place: Mapping[tuple[str, int | None], str]

    def to_evidence(self, evidence: Evidence) -> str | None:
        anchor = self.by_place.get((evidence.file, evidence.line))
        return f"#{anchor}" if anchor else None

    def here(self, **changes: str | int | None) -> None:
        return None


def _assets() -> tuple[str, str, str]:
    style, copying = (
        (files("stallscope.app.views") / name).read_text(encoding="utf-8") for name in ("style.css", "copy.js")
    )
    return style, copying, get_plotlyjs().replace("</script", r"<\/script")


def render(contents: Contents) -> str:
    ending = _html(_survey(contents))
    room = _MOST_BYTES - len("".join([*_assets(), ending]).encode())
    jobs = [_sections(job, number) for number, job in enumerate(contents.jobs)]
    shown: list[list[str]] = [[] for _ in jobs]
    is_cut = False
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
    body = "\n".join([*(text for job in shown for text in job), _html(cut if is_cut else None), ending])
    title = f"{len(contents.jobs)} jobs" if contents.is_survey else contents.jobs[0].diagnosis.verdict.cause
    return _document(title, body)


def of_page(title: str, content: Content) -> str:
    return _document(title, _html(content))


def _document(title: str, body: str) -> str:
    style, copying, plotly = _assets()
    scripts = [plotly, _DRAW, copying] if "<div data-figure=" in body else [copying]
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
    byline = el("p.byline", el("b", "stallscope"), job.name)
    if job.illustrations is None:
        yield [byline, verdict.answer(Scene(job.diagnosis, Details(), _Anchors({})))]
        return
    details, excerpts, spans = job.illustrations.details, job.illustrations.excerpts, job.illustrations.spans
    anchors = _Anchors({(each.file, each.line): f"line-{number}-{nth}" for nth, each in enumerate(excerpts)})
    scene = Scene(job.diagnosis, details, anchors)
    yield [byline, verdict.page(scene)]
    yield [el("h2.part", "Ranks"), ranks.page(scene)]
    if details.steps:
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


def _survey(contents: Contents) -> Iterator[Content]:
    for each in survey_tables.tables(contents) if contents.is_survey else ():
        rows = [[cell[:200] for cell in row] for row in each.rows[:_MOST_ROWS]]
        note = f"the first {_MOST_ROWS:,} of {len(each.rows):,}" if each.rows[_MOST_ROWS:] else None
        yield card(each.title, table(each.headings, rows) if rows else el("p.empty", each.when_empty), note=note)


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
