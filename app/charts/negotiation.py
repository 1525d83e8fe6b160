"""The timeline's figures."""

import math
from dataclasses import asdict

import plotly.graph_objects as go

from stallscope.analyzer.explore.model import LatencyBin
from stallscope.analyzer.explore.span_window import Span, SpanWindow
from stallscope.analyzer.result import Timing
from stallscope.app.charts import style
from stallscope.app.charts.style import literal
from stallscope.app.scene import Scene

_FEWEST_RANKS, _MOST_RANKS = 4, 12
LONGEST_LABEL = 64
_STEP_LINE = {"yref": "paper", "y0": 0, "y1": 1, "line": {"color": style.GREY, "width": 1, "dash": "dot"}}
_STEP_LABEL = {"yref": "paper", "y": 1, "xanchor": "left", "yanchor": "bottom", "showarrow": False, "font_size": 10}
_PHASE_NAMES = {"waiting": "negotiation", "open": "never ended"}


def latency_over_time(timing: Timing) -> go.Figure:
    figure = style.new_figure(
        240,
        hovermode="x unified",
        xaxis={"title_text": "seconds into the timeline"},
        yaxis={"title_text": "ms", "rangemode": "tozero"},
    )
    windows = timing.latency_over_time
    for name, colour, dash in (("p50", style.BLUE, "solid"), ("p90", style.AMBER, "dash"), ("max", style.RED, "dot")):
        figure.add_scatter(
            name=name,
            x=[window.begin_seconds for window in windows],
            y=[getattr(window.latency, f"{name}_ms") for window in windows],
            mode="lines" if len(windows) > 1 else "markers",
            line={"color": colour, "dash": dash, "width": 2},
        )
    return figure


def latency_distribution(bins: tuple[LatencyBin, ...]) -> go.Figure:
    first, last = math.floor(math.log10(bins[0].from_ms) - 0.3), math.ceil(math.log10(bins[-1].to_ms) + 0.3)
    ticks = [
        10.0**power * times for power in range(first, last + 1) for times in ((1, 2, 5) if last - first < 4 else (1,))
    ]
    axis = {"type": "log", "range": [first, last], "tickvals": ticks, "ticktext": [f"{tick:,g}" for tick in ticks]}
    figure = style.new_figure(
        240,
        xaxis={"title_text": "ms (logarithmic)", **axis},
        yaxis={"title_text": "negotiations", "rangemode": "tozero"},
    )
    corners = [
        (b, x, y) for b in bins for x, y in ((b.from_ms, 0), (b.from_ms, b.count), (b.to_ms, b.count), (b.to_ms, 0))
    ]
    return figure.add_scatter(
        x=[x for _, x, _ in corners],
        y=[y for *_, y in corners],
        mode="lines",
        fill="tozeroy",
        fillcolor=style.tinted(style.BLUE, 0.55),
        line={"color": style.BLUE, "width": 1},
        hovertext=[f"{each.count:,} took {each.from_ms:,.4g} to {each.to_ms:,.4g} ms" for each, *_ in corners],
        hoverinfo="text",
    )


def time_lost(scene: Scene, timing: Timing) -> go.Figure:
    """The ranks that the others waited for longest, and the chosen one."""
    ordered = sorted(timing.ranks, key=lambda rank: -rank.lost_seconds)
    count = min(_MOST_RANKS, max(_FEWEST_RANKS, sum(rank.lost_seconds > 0 for rank in ordered)))
    shown = [rank for place, rank in enumerate(ordered) if place < count or rank.rank == scene.rank]
    is_late = [rank.rank in timing.late_ranks for rank in shown]
    most = max(rank.lost_seconds for rank in shown) or 1
    figure = style.new_figure(
        60 + 22 * max(len(shown), 5),
        xaxis={"title_text": "seconds that the others waited", "range": [0, 2 * most]},
        yaxis=style.rows([f"{scene.flags((rank.rank,))}rank {rank.rank}" for rank in shown]),
    )
    return figure.add_bar(
        orientation="h",
        y=list(range(len(shown))),
        x=[rank.lost_seconds for rank in shown],
        width=0.7,
        marker_color=[style.RED if late else style.GREY for late in is_late],
        text=[
            f"{rank.share_of_run:.0%} of the run" + f", {rank.pattern}" * late
            for rank, late in zip(shown, is_late, strict=True)
        ],
        textposition="outside",
        hovertext=[f"late in {rank.late_steps:,} steps, typically by {rank.cost_ms:,.1f} ms" for rank in shown],
        hoverinfo="text",
        customdata=[scene.links.here(rank=rank.rank) for rank in shown],
    )


def step_split(timing: Timing) -> go.Figure:
    parts = {name.removesuffix("_ms"): ms for name, ms in asdict(timing.split).items()}
    total = sum(parts.values()) or 1
    figure = style.new_figure(
        170,
        showlegend=False,
        xaxis={"title_text": "ms of the mean step", "range": [0, 1.8 * (max(parts.values()) or 1)]},
        yaxis=style.rows([_PHASE_NAMES.get(phase, phase) for phase in parts]),
    )
    for row, (phase, ms) in enumerate(parts.items()):
        figure.add_bar(
            orientation="h",
            y=[row],
            x=[ms],
            width=0.7,
            marker=style.hatched(*style.PHASES[phase]),
            text=[f"{ms:,.1f} ms, {ms / total:.0%}"],
            textposition="outside",
            hoverinfo="skip",
        )
    return figure


def spans(window: SpanWindow, rank: int | None) -> go.Figure:
    figure = style.new_figure(
        110 + len(window.tensors) * (30 if len(window.tensors) < 12 else 16),
        hoverdistance=60,
        showlegend=True,
        xaxis={"title_text": "seconds into the timeline", "range": [window.begin, window.end]},
        yaxis=style.rows(_told_apart(window.tensors)) | {"tickfont_size": 11},
    )
    labelled = _with_room(window)
    figure.update_layout(
        margin_t=24,
        legend={"yref": "container", "y": 1, "yanchor": "top"},
        shapes=[{"type": "line", "x0": at, "x1": at, **_STEP_LINE} for _, at in labelled if at > window.begin],
        annotations=[{"x": at, "text": f"step {number:,}", **_STEP_LABEL} for number, at in labelled],
    )
    if window.shares:
        step = (window.end - window.begin) / len(window.shares[0])
        return figure.add_heatmap(
            z=window.shares,
            x0=window.begin + step / 2,
            dx=step,
            zmin=0,
            zmax=1,
            ygap=2,
            colorscale=[[0, style.tinted(style.AMBER, 0.06)], [0.5, style.tinted(style.AMBER, 0.7)], [1, style.RED]],
            colorbar={"thickness": 10, "tickformat": ".0%", "outlinewidth": 0},
            hovertemplate="%{z:.0%} of the time in negotiation, at %{x:.3f} s<extra></extra>",
        )
    for phase in ("other", *(phase for phase in style.PHASES if phase != "other")):  # the others lie within it
        if own := [span for span in window.spans if span.phase == phase]:
            _add_spans(figure, phase, own)
    if window.ticks:
        figure.add_scatter(
            name=f"rank {rank} is ready",
            mode="markers",
            x=[at for _, at in window.ticks],
            y=[row for row, _ in window.ticks],
            marker={"symbol": "diamond-tall", "size": 9, "color": style.RED, "line": {"width": 0.5, "color": "#fff"}},
            hoverinfo="name+x",
        )
    return figure


def _with_room(window: SpanWindow) -> list[tuple[int, float]]:
    """The steps whose labels do not run into the next one, or off the chart."""
    ends = [*(at for _, at in window.steps[1:]), window.end]
    return [
        (n, at) for (n, at), end in zip(window.steps, ends, strict=False) if end - at > (window.end - window.begin) / 25
    ]


def _told_apart(names: tuple[str, ...]) -> list[str]:
    """A long name loses the scopes before its last; whatever is still too long loses its middle."""
    ends = [name if len(name) <= LONGEST_LABEL else f"…/{name.rpartition('/')[2]}" for name in names]
    return [
        literal(end if "/" in name and ends.count(end) == 1 else name, LONGEST_LABEL)
        for name, end in zip(names, ends, strict=True)
    ]


def _add_spans(figure: go.Figure, phase: str, own: list[Span]) -> None:
    """As one outline: a browser takes a second to draw a thousand hatched bars."""
    (colour, hatching), half = style.PHASES[phase], 0.2 if phase == "other" else 0.38
    figure.add_scatter(
        name=_PHASE_NAMES.get(phase, phase),
        mode="lines",
        x=[x for span in own for x in (span.begin, span.end, span.end, span.begin, span.begin, None)],
        y=[y and round(span.row + y, 2) for span in own for y in (-half, -half, half, half, -half, None)],
        fill="toself",
        fillcolor=colour,
        fillpattern={"shape": hatching, "bgcolor": colour, "fgcolor": "#ffffff", "fgopacity": 0.35, "size": 7},
        line={"width": 0.6, "color": colour, "simplify": False},
        hoverinfo="skip",
    )
    figure.add_scatter(
        mode="none",
        showlegend=False,
        x=[round((span.begin + span.end) / 2, 6) for span in own],
        y=[span.row for span in own],
        hovertext=[
            f"{literal(span.name, 50)}, {(span.end - span.begin) * 1000:,.3f} ms"
            + ("" if span.step is None else f", step {span.step:,}")
            for span in own
        ],
        hoverinfo="text",
    )
