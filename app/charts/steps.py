"""Step time over the run, by rank, and by phase."""

from collections.abc import Mapping, Sequence

import plotly.graph_objects as go

from stallscope.analyzer.comparison.profile import Speed
from stallscope.analyzer.explore.model import StepDetails
from stallscope.app.charts import ranks, style
from stallscope.app.comparison_phrases import PHASE_NAMES
from stallscope.app.scene import Scene

# Colour and hatching.
PHASES = {
    "data": (style.ORANGE, ""),
    "forward": (style.BLUE, ""),
    "backward": (style.PURPLE, "."),
    "optimizer": (style.GREEN, "-"),
    "regions": ("#3fb0c4", "\\"),
    "operators": ("#c46fa8", "+"),
    "gaps": (style.GREY, "x"),
    "other": (style.GREY, "|"),
    "transfer": (style.BLUE, ""),
    "waiting": (style.AMBER, "/"),
}
WHOLE_JOB = "whole job"
_MOST_MARKERS = 80
_MOST_LABELS = 16


def label_of(scene: Scene, rank: int | None) -> str:
    if rank is None and scene.details.steps and scene.details.steps.ranks == (None,):
        return WHOLE_JOB
    return ranks.label_of(scene, () if rank is None else (rank,))


def _over_steps() -> go.Figure:
    return style.new_figure(
        240, xaxis={"title_text": "step", "tickformat": ",~r"}, yaxis={"title_text": "ms", "rangemode": "tozero"}
    )


def _add_line(figure: go.Figure, steps: StepDetails | Speed, name: str, **look: object) -> None:
    mode = "lines+markers" if len(steps.steps) <= _MOST_MARKERS else "lines"
    hover = "step %{x:,}: %{y:,.1f} ms<extra></extra>"
    figure.add_scatter(x=steps.steps, y=steps.step_ms, name=name, mode=mode, hovertemplate=hover, **look)


def over_the_run(scene: Scene, steps: StepDetails) -> go.Figure:
    figure = _over_steps().update_layout(showlegend=False).update_xaxes(style.whole_numbers(steps.steps))
    links = [scene.links.here(step=step) for step in steps.steps] if steps.steps == steps.columns else None
    _add_line(figure, steps, "step", line={"color": style.BLUE}, customdata=links)
    slowdown = scene.diagnosis.pace.slowdown if scene.diagnosis.pace else None
    if slowdown and steps.steps[0] <= slowdown.step <= steps.steps[-1]:  # a log may show one outside the traces
        figure.add_vline(slowdown.step, line={"color": style.RED, "dash": "dash"}, annotation_text=" slower from here")
    return figure


def two_runs(good: Speed, new: Speed) -> go.Figure:
    """Runs that cover other steps are laid over each other from their first."""
    are_apart = good.steps[-1] < new.steps[0] or new.steps[-1] < good.steps[0]
    figure = _over_steps().update_layout(showlegend=True)
    _add_line(figure, good, "baseline", line={"color": style.GREY, "dash": "dot"})
    _add_line(figure, new, "new run", line={"color": style.BLUE})
    if are_apart:
        figure.for_each_trace(lambda line: line.update(x=[step - line.x[0] for step in line.x]))
        figure.update_xaxes(title_text="steps since the first")
    return figure


def heat_map(scene: Scene, steps: StepDetails, figure_name: str) -> go.Figure:
    labels = [label_of(scene, rank) for rank in steps.ranks]
    every = -(-len(steps.columns) // _MOST_LABELS)
    figure = style.new_figure(
        70 + len(labels) * (32 if len(labels) < 9 else 16),
        yaxis=style.rows(labels),
        xaxis={"title_text": "step", "type": "category", "dtick": every, "showgrid": False},
    )
    links = [scene.links.here(step=step) for step in steps.columns]
    return figure.add_heatmap(
        x=[f"{step:,}" for step in steps.columns],
        z=steps.cells[figure_name],
        zmin=0,
        zmax=max(ms or 0 for row in steps.cells[figure_name] for ms in row),
        colorscale=[[0, style.tinted(style.BLUE, 0.08)], [0.5, style.tinted(style.BLUE, 0.55)], [1, style.RED]],
        colorbar={"thickness": 10, "ticksuffix": " ms", "outlinewidth": 0},
        xgap=1,
        ygap=1,
        customdata=[links] * len(labels) if any(links) else None,
        hovertemplate="step %{x}: %{z:,.1f} ms<extra></extra>",
        hoverongaps=False,
    )


def by_phase(labels: list[str], rows: Sequence[Mapping[str, float | None]]) -> go.Figure:
    """A bar for each row of milliseconds."""
    figure = style.new_figure(
        110 + len(labels) * (30 if len(labels) < 9 else 16),
        barmode="stack",
        showlegend=True,
        yaxis=style.rows(labels),
        xaxis={"title_text": "ms"},
    )
    longest = max(sum(filter(None, row.values())) for row in rows)
    for phase, (colour, hatching) in PHASES.items():
        name, lengths = PHASE_NAMES[phase], [row.get(phase) or 0 for row in rows]
        if max(lengths) > 0:
            figure.add_bar(
                name=name,
                orientation="h",
                x=lengths,
                y=list(range(len(rows))),
                marker=style.hatched(colour, hatching),
                showlegend=max(lengths) >= longest / 100,
                hovertemplate=f"{name}: %{{x:,.1f}} ms<extra></extra>",
            )
    return figure
