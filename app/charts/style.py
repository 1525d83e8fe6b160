"""What all charts share. Colours are mid-tones on no background, and the style sheet colours text and grids."""

from collections.abc import Collection
from html import escape

import plotly.graph_objects as go

from stallscope.app.inert import inert

RED, AMBER, GREEN, BLUE, PURPLE, ORANGE, GREY = (
    "#e0524d",
    "#d9a521",
    "#3fa584",
    "#4a8fdc",
    "#a074dc",
    "#e5813a",
    "#8a93a1",
)
# Colour and hatching.
PHASES = {
    "waiting": (AMBER, "/"),
    "queueing": (PURPLE, "."),
    "copying": (GREEN, "-"),
    "transfer": (BLUE, ""),
    "other": (GREY, "|"),
    "open": (RED, "x"),
}
_MOST_TICKS = 12
CONFIG = {
    "displaylogo": False,
    "showSendToCloud": False,
    "responsive": True,
    "showTips": False,
    "modeBarButtons": [["zoom2d", "pan2d", "resetScale2d"]],
}


def literal(text: str, length: int = 120) -> str:
    """plotly reads labels as HTML, as LaTeX between dollar signs, and templates from `%{`."""
    cut = text if len(text) <= length else f"{text[: length // 3]}…{text[-(length - length // 3 - 1) :]}"
    return escape(inert(cut), quote=False).replace("$", "&#36;").replace("%{", "&#37;{")


def tinted(colour: str, opacity: float) -> str:
    return f"rgba({int(colour[1:3], 16)},{int(colour[3:5], 16)},{int(colour[5:], 16)},{opacity})"


def hatched(colour: str, hatching: str) -> dict[str, object]:
    pattern = {"shape": hatching, "fillmode": "overlay", "fgcolor": "#ffffff", "fgopacity": 0.35, "size": 7}
    return {"color": colour, "pattern": pattern, "line": {"width": 0}}


def new_figure(height: int, **layout: object) -> go.Figure:
    axis = {
        "automargin": True,
        "zeroline": False,
        "exponentformat": "none",
        "ticklabelstandoff": 4,
        "title": {"font": {"size": 11}, "standoff": 8},
    }
    figure = go.Figure(
        layout={
            "template": "none",
            "height": height,
            "margin": {"l": 8, "r": 16, "t": 8, "b": 8},
            "paper_bgcolor": "rgba(0,0,0,0)",
            "plot_bgcolor": "rgba(0,0,0,0)",
            "font": {"family": "Inter, system-ui, sans-serif", "size": 12, "color": GREY},
            "hoverlabel": {"bgcolor": "#20252e", "bordercolor": GREY, "font": {"color": "#ffffff"}, "align": "left"},
            "hovermode": "closest",
            "legend": {"orientation": "h", "x": 0, "y": 1, "yanchor": "bottom", "traceorder": "normal"},
            "modebar": {"bgcolor": "rgba(0,0,0,0)", "color": GREY, "activecolor": BLUE},
            "xaxis": axis,
            "yaxis": axis,
        }
    )
    return figure.update_layout(**layout)


def rows(labels: list[str]) -> dict[str, object]:
    """An axis with row 0 on top. Rows go by number, since labels can repeat."""
    return {
        "tickvals": list(range(len(labels))),
        "ticktext": labels,
        "range": [len(labels) - 0.5, -0.5],
        "showgrid": False,
        "ticks": "",
        "fixedrange": True,
    }


def whole_numbers(values: Collection[float]) -> dict[str, int]:
    """For an axis of steps or lines. On a short one, plotly would put ticks between them."""
    return {"dtick": 1} if values and max(values) - min(values) < _MOST_TICKS else {}


HIDDEN_AXIS = {"visible": False, "fixedrange": True}
