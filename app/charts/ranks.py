"""The ranks over time, and who waits for whom."""

import math
from datetime import datetime, timedelta

import plotly.graph_objects as go

from stallscope.analyzer.explore.model import Group, History, MarkKind, Period, RankState, State, Waiting
from stallscope.analyzer.wording import counted, duration, name_ranks, name_tensors, some_of
from stallscope.app.charts import style
from stallscope.app.charts.style import literal
from stallscope.app.scene import Scene

UNKNOWN_RANK = "rank not known"
STATE_NAMES: dict[RankState | State, str] = {
    "running": "training",
    "late": "late",
    "waiting": "waiting",
    "disconnected": "connection lost",
    "missing": "missing",
    "diverged": "in a different collective",
    "skipped": "never called it",
    "failed": "failed",
    "killed": "killed",
    "left": "exited early",
}
_BARS: dict[State, tuple[str, str]] = {
    "running": (style.tinted(style.GREEN, 0.55), ""),
    "waiting": (style.AMBER, "/"),
    "late": (style.ORANGE, ""),
    "diverged": (style.PURPLE, "\\"),
    "skipped": (style.GREY, "."),
    "missing": (style.RED, "x"),
}
MARKS: dict[MarkKind, tuple[str, str, str]] = {
    "oom": ("out of memory", style.RED, "diamond"),
    "error": ("error", style.RED, "x"),
    "peer-error": ("timeout or lost connection", style.AMBER, "triangle-up"),
    "exit": ("exit", style.GREY, "square"),
    "stop": ("stopped from outside", style.BLUE, "hexagram"),
}


def name_briefly(ranks: tuple[int, ...]) -> str:
    if not ranks:
        return UNKNOWN_RANK
    named = name_ranks(ranks)
    return named if len(named) <= 26 else f"{counted(len(ranks), 'rank')}: {ranks[0]}, {ranks[1]}, …"


def label_of(scene: Scene, ranks: tuple[int, ...]) -> str:
    return scene.flags(ranks) + name_briefly(ranks)


def absences(scene: Scene) -> go.Figure | None:
    history = scene.details.history
    if not any(row.periods or any(mark.at is not None for mark in row.marks) for row in history.rows):
        return None
    labels = [label_of(scene, row.ranks) for row in history.rows]
    figure = style.new_figure(
        90 + len(labels) * (40 if len(labels) < 9 else 24),
        barmode="overlay",
        showlegend=True,
        yaxis=style.rows(labels),
        xaxis={"title_text": _axis_title(scene), "type": "date" if history.axis == "clock" else "linear"},
    )
    scale = 1000 if history.axis == "clock" else 1
    ends = [end for row in history.rows for period in row.periods for end in (period.begin, period.end)]
    ends += [mark.at for row in history.rows for mark in row.marks if mark.at is not None]
    margin = (max(ends) - min(ends)) * 0.03 or 1
    for state, (colour, hatching) in _BARS.items():
        name = STATE_NAMES[state]
        own = [(n, p) for n, row in enumerate(history.rows) for p in row.periods if p.state == state]
        lengths = [_length(history, period) for _, period in own]
        if own:
            figure.add_bar(
                name=name,
                orientation="h",
                y=[number for number, _ in own],
                base=[_position(history, period.begin) for _, period in own],
                x=[(period.end - period.begin or margin * (state != "running")) * scale for _, period in own],
                width=0.3 if state == "running" else 0.62,
                marker=style.hatched(colour, hatching) | {"line": {"width": 1, "color": colour}},
                hovertext=[f"{labels[n]}: {name}{length}" for (n, _), length in zip(own, lengths, strict=True)],
                hoverinfo="text",
                customdata=[_choosing(scene, history.rows[number].ranks) for number, _ in own],
            )
    _add_marks(figure, scene)
    if history.axis == "lines":
        figure.update_xaxes(style.whole_numbers(ends))
    return figure.update_xaxes(range=[_position(history, min(ends) - margin), _position(history, max(ends) + margin)])


def _length(history: History, period: Period) -> str:
    if history.axis == "lines":
        return ""
    return f" for {duration(period.end - period.begin)}" if period.end > period.begin else " from here on"


def _add_marks(figure: go.Figure, scene: Scene) -> None:
    history = scene.details.history
    for kind, (name, colour, symbol) in MARKS.items():
        own = [
            (number + 0.24 * (nth - (len(row.marks) - 1) / 2), mark.at, mark)  # marks often share a moment
            for number, row in enumerate(history.rows)
            for nth, mark in enumerate(row.marks)
            if mark.kind == kind and mark.at is not None
        ]
        if own:
            figure.add_scatter(
                name=name,
                mode="markers",
                x=[_position(history, at) for _, at, _ in own],
                y=[row for row, _, _ in own],
                marker={"symbol": symbol, "size": 13, "color": colour, "line": {"width": 1, "color": "#ffffff"}},
                hovertext=[
                    f"{name}{', at this time or later' * mark.is_estimate}<br>{literal(mark.evidence.text)}"
                    for *_, mark in own
                ],
                hoverinfo="text",
                customdata=[scene.links.to_evidence(mark.evidence) for *_, mark in own],
                cliponaxis=False,
            )


def _choosing(scene: Scene, ranks: tuple[int, ...]) -> str | None:
    return scene.links.here(rank=ranks[0]) if len(ranks) == 1 else None


def _position(history: History, at: float) -> datetime | float:
    return datetime(1970, 1, 1) + timedelta(seconds=at) if history.axis == "clock" else at


def _axis_title(scene: Scene) -> str:
    history = scene.details.history
    if history.axis == "clock":
        return "UTC" if scene.diagnosis.story.clock == "utc" else "time in the log"
    return (
        "seconds into the timeline" if history.axis == "timeline" else f"line number in {literal(history.file or '')}"
    )


def waits_on(scene: Scene, waiting: Waiting) -> go.Figure:
    spots = _spots(waiting)
    levels, is_chain = len({round(y, 2) for _, y in spots}), len({x for x, _ in spots}) == 1 < len(spots)
    figure = style.new_figure(
        max(190, min(440, (85 if is_chain else 110) * levels)),
        showlegend=False,
        xaxis=style.HIDDEN_AXIS | {"range": [-2, 2]},
        yaxis=style.HIDDEN_AXIS | {"range": [-1.9, 1.7]},
    )
    for edge in waiting.edges:
        (from_x, from_y), (to_x, to_y) = spots[edge.waiter], spots[edge.awaited]
        if is_chain and any(to_y < y < from_y for _, y in spots):  # it would run through the links between
            continue
        # The two arrows of a pair run side by side.
        angle, apart = math.atan2(to_y - from_y, to_x - from_x), 7 * edge.is_in_cycle
        figure.add_annotation(
            {"x": to_x, "y": to_y, "ax": from_x, "ay": from_y, "axref": "x", "ayref": "y", "text": ""},
            arrowhead=2,
            arrowwidth=2,
            arrowcolor=style.RED if edge.is_in_cycle else style.GREY,
            standoff=24,
            startstandoff=24,
            xshift=-apart * math.sin(angle),
            yshift=apart * math.cos(angle),
        )
    groups = waiting.groups
    figure.add_scatter(
        x=[x for x, _ in spots],
        y=[y for _, y in spots],
        mode="markers+text",
        marker={
            "size": [26 if len(group.ranks) == 1 else 36 for group in groups],
            "opacity": 1,
            "symbol": ["circle" if group.waits_in else "diamond" for group in groups],
            "color": [_colour(scene, group) for group in groups],
        },
        text=[f"<b>{label_of(scene, group.ranks)}</b><br>{_state(group, waiting.has_cleared)}" for group in groups],
        textposition=["middle right" if is_chain else "top center" if y > 0.1 else "bottom center" for _, y in spots],
        hovertext=[
            "<br>".join([name_ranks(group.ranks) if group.ranks else UNKNOWN_RANK, *map(literal, group.waits_in)])
            for group in groups
        ],
        hoverinfo="text",
        customdata=[_choosing(scene, group.ranks) for group in groups],
        cliponaxis=False,
    )
    return figure


def _colour(scene: Scene, group: Group) -> str:
    if not scene.culprits.isdisjoint(group.ranks) or group.state == "missing":
        return style.RED
    return style.AMBER if group.waits_in else style.GREY


def _state(group: Group, has_cleared: bool) -> str:
    """The table beside the chart has the whole names."""
    if not group.waits_in:
        return "late" if has_cleared else STATE_NAMES[group.state] if group.state else "state not known"
    names = [name if len(name) <= 44 else name.partition(" (")[0] for name in group.waits_in]
    calls = f"in {literal(name_tensors(names), 48)}"
    calls = calls.replace(" and others", "<br>and others") if len(calls) > 30 else calls
    return calls + (f"<br>{literal(some_of(group.process_groups, 1), 44)}" if group.process_groups else "")


def _spots(waiting: Waiting) -> list[tuple[float, float]]:
    """On a circle if there is a cycle; otherwise in columns, so that all arrows point to the right."""
    count = len(waiting.groups)
    if count > 2 and any(edge.is_in_cycle for edge in waiting.edges):
        return [(-math.cos(2 * math.pi * n / count), 0.8 * math.sin(2 * math.pi * n / count)) for n in range(count)]
    if count == 2 and len(waiting.edges) == 2:
        return [(-1, 0), (1, 0)]
    depths = [0] * count
    for _ in range(count):
        for edge in waiting.edges:
            depths[edge.waiter] = max(depths[edge.waiter], depths[edge.awaited] + 1)
    if len(set(depths)) == count > 2:  # a chain goes downwards, which leaves room for its labels
        return [(-1.6, 2.8 * depth / max(depths) - 1.5) for depth in depths]
    return [
        (1 - 2 * depth / max(depths) if any(depths) else 0, 0.8 - 1.6 * (depths[:n].count(depth) + 0.5) / among)
        for n, depth in enumerate(depths)
        for among in [depths.count(depth)]
    ]
