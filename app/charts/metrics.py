"""A figure of training over the run."""

import plotly.graph_objects as go

from stallscope.analyzer.explore.model import MetricSeries
from stallscope.app.charts import style
from stallscope.app.charts.steps import label_of
from stallscope.app.scene import Scene

_LOOKS = ((style.BLUE, "solid"), (style.ORANGE, "dash"), (style.GREEN, "dot"), (style.PURPLE, "dashdot"))
_MOST_MARKERS = 80
_WIDEST_LINEAR_RANGE = 1000


def over_the_run(scene: Scene, series: MetricSeries) -> go.Figure:
    """A NaN has no height, so it is a cross along the top."""
    values = [value for line in series.lines for value in line.values]
    bad = sorted({at for line in series.lines for at in line.not_finite})
    is_wide = bool(values) and 0 < _WIDEST_LINEAR_RANGE * min(values) < max(values) and series.figure != "learning_rate"
    counted = [] if series.axis == "epoch" else [at for line in series.lines for at in (*line.positions, *bad)]
    figure = style.new_figure(
        220,
        showlegend=len(series.lines) > 1 or bool(bad),
        xaxis={"title_text": series.axis, "tickformat": ",~r", **style.whole_numbers(counted)},
        yaxis={"type": "log" if is_wide else "linear", "tickformat": ",.6~g", "nticks": 6, "visible": bool(values)},
        yaxis2={"overlaying": "y", "range": [0, 1], **style.HIDDEN_AXIS},
    )
    for line, (colour, dash) in zip(series.lines, _LOOKS, strict=False):
        figure.add_scatter(
            x=line.positions,
            y=line.values,
            name=label_of(scene, line.rank),
            showlegend=len(series.lines) > 1,
            mode="lines+markers" if len(line.values) <= _MOST_MARKERS else "lines",
            line={"color": colour, "dash": dash},
            hovertemplate=f"{series.axis} %{{x:,}}: %{{y:,.6~g}}<extra></extra>",
        )
    if bad:
        figure.add_scatter(
            x=bad,
            y=[0.96] * len(bad),
            yaxis="y2",
            name="NaN or infinite",
            mode="markers",
            marker={"color": style.RED, "symbol": "x"},
            hovertemplate=f"{series.axis} %{{x:,}}: NaN or infinite<extra></extra>",
        )
    return figure
