"""Where the time of a step goes, by the timeline."""

from rich.filesize import decimal

from stallscope.analyzer.explore.span_window import SpanWindow
from stallscope.analyzer.result import Timing
from stallscope.analyzer.wording import counted, duration
from stallscope.app import phrases
from stallscope.app.charts import negotiation as charts
from stallscope.app.scene import Scene
from stallscope.app.views import sources
from stallscope.app.views.elements import Chart, Content, Element, card, command, el, link, table, wide

_MOST_TENSORS = 8


def without_timeline(is_pytorch: bool) -> Element:
    if is_pytorch:
        why = (
            "Only Horovod negotiates, and this job uses PyTorch's own collectives. The Ranks page shows who "
            "waits in them."
        )
        return sources.nothing_to_show("Negotiation", why)
    why = "The input has no timeline. One shows slow ranks, and hangs that print no warning."
    return sources.nothing_to_show("Negotiation", why, sources.TIMELINE)


def figures(scene: Scene, number: int) -> Content:
    """`number` is a position among the timelines."""
    timing, bins = scene.diagnosis.timelines[number].timing, scene.details.timelines[number].latencies
    spread = None
    if bins:
        spread = card("Distribution of latency", Chart("distribution", charts.latency_distribution(bins)))
    if timing is None:
        return [el("p.notice", "The timeline has fewer than three steps, too few to measure a step."), spread]
    over_time = card("Negotiation latency over time", Chart("latency", charts.latency_over_time(timing)))
    return [
        _totals(timing),
        el(".halves", over_time, spread) if timing.latency else None,
        el(
            ".halves", _time_lost(scene, timing), card("The split of a step", Chart("split", charts.step_split(timing)))
        ),
        _slowest(scene, timing),
    ]


def _totals(timing: Timing) -> Element:
    totals = {
        "Steps": f"{timing.steps:,}",
        "Warm-up, left out": duration(timing.warm_up_seconds),
        "Median step": f"{timing.step_ms:,.1f} ms",
    }
    if latency := timing.latency:
        totals |= {"Negotiation p50": f"{latency.p50_ms:,.1f} ms", "Negotiation p99": f"{latency.p99_ms:,.1f} ms"}
    if timing.bandwidth_bytes_per_second:
        totals["While transferring"] = f"{decimal(timing.bandwidth_bytes_per_second)}/s"
    return el("dl.card.totals", (el("div", el("dt", name), el("dd", value)) for name, value in totals.items()))


def _time_lost(scene: Scene, timing: Timing) -> Element:
    if not timing.ranks or (not timing.late_ranks and phrases.cache_hides_who_is_late(scene.diagnosis)):
        why = "The response cache hides who is late: cached tensors carry no ready ticks. To name a slow rank, set "
        return card("Time lost per rank", el("p.empty", why, command("HOROVOD_CACHE_CAPACITY=0")))
    figure = charts.time_lost(scene, timing)
    shown = len(figure.data[0].x)
    notes = [f"the costliest {shown} of {len(timing.ranks):,}"] * (shown < len(timing.ranks))
    notes += ["jitter: no rank stands out"] * (not timing.late_ranks)
    return card("Time lost per rank", Chart("time-lost", figure), note="; ".join(notes))


def _slowest(scene: Scene, timing: Timing) -> Element | None:
    rows: list[list[Content]] = [
        [
            link(scene.links.here(tensor=each.tensor), each.tensor, look=".mono"),
            f"{each.latency.count:,}",
            *(f"{ms:,.1f}" for ms in (each.latency.p50_ms, each.latency.p99_ms, each.latency.max_ms)),
        ]
        for each in timing.slowest_tensors[:_MOST_TENSORS]
    ]
    headings = ["Tensor", "Times>", "p50 ms>", "p99 ms>", "Max ms>"]
    return card("Slowest tensors", table(headings, rows), note="by total time in negotiation") if rows else None


def spans(window: SpanWindow, rank: int | None) -> Content:
    if not window.tensors:
        return el("p.empty", "No span of such a tensor in this stretch of time.")
    rows = f"the {len(window.tensors)} of {window.tensor_count:,} tensors that were negotiated longest"
    note = f"{counted(window.span_count, 'span')} of "
    note += rows if window.tensor_count > len(window.tensors) else counted(window.tensor_count, "tensor")
    note += ": too many to draw, so the shade is the share of time in negotiation." if window.shares else "."
    names = el("details", el("summary", "Whole names"), el("ol.steps.mono", (el("li", n) for n in window.tensors)))
    has_long_names = max(map(len, window.tensors)) > charts.LONGEST_LABEL
    chart = wide(Chart("spans", charts.spans(window, rank)))
    return [el("p.note", note), chart, names if has_long_names else None]
