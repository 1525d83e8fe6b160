"""The Negotiation page, whose span view asks the store again at each zoom."""

from stallscope.analyzer.explore.model import TimelineDetails
from stallscope.analyzer.explore.span_window import span_window
from stallscope.app.dashboard.address import Address
from stallscope.app.dashboard.controls import form, region
from stallscope.app.dashboard.library import OpenRun
from stallscope.app.scene import Scene
from stallscope.app.views import negotiation
from stallscope.app.views.elements import Content, card, el
from stallscope.app.views.fields import choice, text_box

_SHORTEST_WINDOW_SECONDS = 1e-5
_STEPS_AROUND_EVIDENCE = 2


def page(run: OpenRun, scene: Scene, address: Address) -> Content:
    timelines = scene.details.timelines
    if not timelines:
        return negotiation.without_timeline(scene)
    number = _chosen(run, address)
    names = {each.name: each.name for each in timelines}
    figures = negotiation.figures(scene, number)
    spans = el(
        "div",
        card(
            "Spans",
            region(span_view(run, address)),
            note="Drag across the chart to zoom in. Double-click to see everything.",
        ),
        data_asked="1" if address.text("at") or address.text("tensor") else None,
        data_chosen="1" if address.rank is not None else None,
    )
    return [
        form(choice("Timeline", "file", names, timelines[number].name), resets="from to at")
        if names.keys() - {timelines[0].name}
        else None,
        figures,
        spans,
    ]


def span_view(run: OpenRun, address: Address) -> Content:
    number = _chosen(run, address)
    timeline, timing = run.examination.details.timelines[number], run.examination.diagnosis.timelines[number].timing
    first, last = timeline.begin, timeline.seconds
    begin, end = _window(timeline, address, timing.step_ms / 1000 if timing else (last - first) / 10)
    width = end - begin
    moves = {
        "Zoom in": (begin + 0.4 * width, end - 0.4 * width),
        "Zoom out": (begin - 2 * width, end + 2 * width),
        "Earlier": (earlier := max(first, begin - width / 2), earlier + width),
        "Later": (later := max(first, min(begin + width / 2, last - width)), later + width),
        "All": (first, last),
    }
    buttons = (
        el("a.button", text, href=address.here(**{"from": f"{a:.6f}", "to": f"{b:.6f}", "at": None}), data_region="1")
        for text, (a, b) in moves.items()
    )
    window = span_window(
        run.tables,
        timeline.file,
        begin,
        end,
        address.text("tensor"),
        address.rank,
        step_ends=timeline.step_ends,
        of_process_sets=timeline.of_process_sets,
    )
    return [
        form(text_box("Tensor", "tensor", address.text("tensor"), "part of a name", ".wide"), el(".actions", buttons)),
        negotiation.spans(window, address.rank),
    ]


def _chosen(run: OpenRun, address: Address) -> int:
    timelines = run.examination.details.timelines
    return next((n for n, each in enumerate(timelines) if each.name == address.text("file")), len(timelines) - 1)


def _window(timeline: TimelineDetails, address: Address, step_seconds: float) -> tuple[float, float]:
    begin, end = address.seconds("from") or 0, address.seconds("to") or timeline.seconds
    if (at := address.seconds("at")) is not None:
        begin, end = at - _STEPS_AROUND_EVIDENCE * step_seconds, at + _STEPS_AROUND_EVIDENCE * step_seconds
    begin = max(timeline.begin, min(begin, timeline.seconds))
    return begin, max(min(end, timeline.seconds), begin + _SHORTEST_WINDOW_SECONDS)
