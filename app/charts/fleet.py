"""Failures by day, and by host and day."""

from collections.abc import Callable

import plotly.graph_objects as go

from stallscope.analyzer.fleet.calendar import Calendar
from stallscope.app.charts import style

_LOOKS = [
    (style.RED, ""),
    (style.BLUE, "/"),
    (style.AMBER, "."),
    (style.PURPLE, "-"),
    (style.GREEN, "x"),
    (style.ORANGE, "\\"),
    (style.GREY, "|"),
]


def failures(calendar: Calendar, to_list: Callable[[dict[str, str]], str | None]) -> go.Figure:
    figure = style.new_figure(260, barmode="stack", showlegend=True, bargap=0.15)
    for (cause, counts), look in zip(calendar.by_cause.items(), _LOOKS, strict=False):
        causes = ",".join(calendar.other_causes) if cause == "other" else cause
        figure.add_bar(
            x=calendar.days,
            y=counts,
            name=style.literal(cause),
            marker=style.hatched(*look),
            customdata=[to_list({"day": day, "state": "failed", "cause": causes}) for day in calendar.days],
            hovertemplate="%{x}: %{y} failed<extra>%{fullData.name}</extra>",
        )
    most = max(map(sum, zip(*calendar.by_cause.values(), strict=True)))
    return figure.update_layout(
        xaxis={"type": "category", "nticks": 8, "tickangle": 0, "fixedrange": True, "showgrid": False},
        yaxis={"title": {"text": "Failed jobs"}, "fixedrange": True, "dtick": 1 if most < 6 else None},
    )
