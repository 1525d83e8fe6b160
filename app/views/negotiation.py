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


def without_timeline(scene: Scene) -> Element:
    if not sources.is_horovod(sources.inputs_of(scene)):
        why = "This page is only for Horovod jobs, and the input has no sign of Horovod. See the Ranks page instead."
        return sources.nothing_to_show("Negotiation", why)
    why = "The input has no Horovod timeline. A timeline shows slow ranks, and hangs that print no warning."
    return sources.nothing_to_show("Negotiation", why, sources.TIMELINE)


def figures(scene: Scene, number: int) -> Content:
    """`number` is a position among the timelines."""
    timing, bins = scene.diagnosis.timelines[number].timing, scene.details.timelines[number].latencies
    spread = None
    if bins:
        spread = card("How long negotiations take", Chart("distribution", charts.latency_distribution(bins)))
    if timing is None:
        return [el("p.notice", "The timeline has fewer than three steps, too few to measure a step."), spread]
    over_time = card(
        "Negotiation latency over time",
        Chart("latency", charts.latency_over_time(timing)),
        note="Negotiation is the wait until every rank is ready to send a tensor.",
    )
    return [
        _totals(timing),
        el(".halves", over_time, spread) if timing.latency else None,
        el(
            ".halves",
            _time_lost(scene, timing),
            card("Where the time of a step goes", Chart("split", charts.step_split(timing))),
        ),
        _slowest(scene, timing),
    ]


def _totals(timing: Timing) -> Element:
    totals = {
        "Steps": f"{timing.steps:,}",
        "Warm-up (not counted)": duration(timing.warm_up_seconds),
        "Median step": f"{timing.step_ms:,.1f} ms",
    }
    if latency := timing.latency:
        totals |= {"Negotiation p50": f"{latency.p50_ms:,.1f} ms", "Negotiation p99": f"{latency.p99_ms:,.1f} ms"}
    if timing.bandwidth_bytes_per_second:
        totals["Transfer speed"] = f"{decimal(timing.bandwidth_bytes_per_second)}/s"
    return el("dl.card.totals", (el("div", el("dt", name), el("dd", value)) for name, value in totals.items()))


def _time_lost(scene: Scene, timing: Timing) -> Element:
    if not timing.ranks or (not timing.late_ranks and phrases.cache_hides_who_is_late(scene.diagnosis)):
        why = "Horovod's response cache hides which rank is late. To find a slow rank, rerun with "
        return card("Time lost per rank", el("p.empty", why, command("HOROVOD_CACHE_CAPACITY=0")))
    figure = charts.time_lost(scene, timing)
    shown = len(figure.data[0].x)
    notes = [f"The {shown} slowest of {len(timing.ranks):,} ranks."] if shown < len(timing.ranks) else []
    notes += [] if timing.late_ranks else ["No rank is clearly slower than the others."]
    return card("Time lost per rank", Chart("time-lost", figure), note=" ".join(notes))


def _slowest(scene: Scene, timing: Timing) -> Element | None:
    rows: list[list[Content]] = [
        [
            link(scene.links.here(tensor=each.tensor), each.tensor, look=".mono"),
            f"{each.latency.count:,}",
            *(f"{ms:,.1f}" for ms in (each.latency.p50_ms, each.latency.p99_ms, each.latency.max_ms)),
        ]
        for each in timing.slowest_tensors[:_MOST_TENSORS]
    ]
    headings = ["Tensor", "Count>", "p50 ms>", "p99 ms>", "Max ms>"]
    return card("Slowest tensors", table(headings, rows), note="By total time in negotiation.") if rows else None


def spans(window: SpanWindow, rank: int | None) -> Content:
    if not window.tensors:
        return el("p.empty", "No tensor matches in this time range.")
    rows = f"the {len(window.tensors)} of {window.tensor_count:,} tensors that were negotiated longest"
    note = f"{counted(window.span_count, 'span')} of "
    note += rows if window.tensor_count > len(window.tensors) else counted(window.tensor_count, "tensor")
    note += (
        ". That is too many to draw, so the colour shows the share of time in negotiation." if window.shares else "."
    )
    if window.hides_ticks:
        note += f" Rank {rank} is not marked for the tensors of a process set, which numbers its ranks differently."
    names = el(
        "details", el("summary", "Full tensor names"), el("ol.steps.mono", (el("li", n) for n in window.tensors))
    )
    has_long_names = max(map(len, window.tensors)) > charts.LONGEST_LABEL
    chart = wide(Chart("spans", charts.spans(window, rank)))
    return [el("p.note", note), chart, names if has_long_names else None]
