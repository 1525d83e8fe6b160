"""How long the steps take, on which rank, and where the time goes; and the loss and other figures of training."""

from stallscope.analyzer.explore.model import StepDetails
from stallscope.analyzer.result import Pace
from stallscope.analyzer.timing.model import SOURCES
from stallscope.analyzer.wording import counted, milliseconds
from stallscope.app.charts import metrics
from stallscope.app.charts import steps as charts
from stallscope.app.comparison_phrases import PHASE_NAMES
from stallscope.app.scene import Scene
from stallscope.app.views import sources
from stallscope.app.views.elements import Chart, Content, Element, card, el, link

_HEAT = {"own": "Time without waiting", "data": "Data loading", "step": "Step time"}
_METRICS = {
    "loss": "Loss",
    "grad_norm": "Gradient norm",
    "loss_scale": "Loss scale",
    "learning_rate": "Learning rate",
    "memory_mib": "Memory, MiB",
    "host_memory_mib": "Host memory, MiB",
}
_TIMED_LINES = sources.Source(
    "Progress lines",
    frozenset(),
    "Print the step number with a time stamp. To find a slow data loader, also print `data_time` on every rank.",
)


def page(scene: Scene, step: int | None = None) -> Content:
    """The figures of training come first where they may be what went wrong."""
    parts = [_step_times(scene, step), _metrics(scene)]
    return parts[::-1] if scene.diagnosis.verdict.cause in ("numerical", "gpu-oom", "host-oom") else parts


def _metrics(scene: Scene) -> Content:
    cards = [
        card(
            _METRICS[each.figure],
            Chart(each.figure.replace("_", "-"), metrics.over_the_run(scene, each)),
            note=f"Only {len(each.lines)} ranks are drawn." if each.has_more_lines else None,
        )
        for each in scene.details.metrics
    ]
    return el(".halves", cards) if len(cards) > 1 else cards


def _step_times(scene: Scene, step: int | None) -> Content:
    pace, steps = scene.diagnosis.pace, scene.details.steps and scene.details.steps.drawn_with(scene.rank)
    profile = [sources.PROFILE] if scene.details.is_pytorch else []
    if pace is None or steps is None:
        ways = [sources.TIMELINE] if sources.is_horovod(sources.inputs_of(scene)) else profile
        return sources.nothing_to_show("Steps", "The input has no step times.", _TIMED_LINES, *ways)
    notes = ["The median of the ranks."] if len(pace.ranks) > 1 else []
    notes += ["Of steps that are close together, the slowest is drawn."] if steps.is_thinned else []
    lacks_the_rank = scene.rank is not None and scene.rank not in steps.ranks
    has_phases = bool(steps.cells.keys() & charts.PHASES.keys() - {"other"})
    why = "The log gives only the time of a whole step."
    return [
        _totals(pace),
        el("p.notice", f"The input has no step times of rank {scene.rank}.") if lacks_the_rank else None,
        card("Step time over the run", Chart("step-time", charts.over_the_run(scene, steps)), note=" ".join(notes)),
        _heat_map(scene, pace, steps) if len(steps.ranks) > 1 else None,
        el(".halves", _mean_step(scene, pace, steps), _one_step(scene, steps, step))
        if has_phases
        else sources.nothing_to_show("Where the time goes", why, *profile),
    ]


def _totals(pace: Pace) -> Element:
    totals = {
        "Steps": f"{pace.steps:,}",
        "Median step": milliseconds(pace.step_ms),
        "Measured from": SOURCES[pace.source],
    }
    for slow in pace.slow_ranks[:3]:
        who = "A process" if slow.rank is None else f"Rank {slow.rank}"
        totals[f"{who}, {PHASE_NAMES[slow.phase]}"] = f"+{milliseconds(slow.extra_ms)}"
    if slowdown := pace.slowdown:
        totals[f"Slower from step {slowdown.step:,}"] = f"+{milliseconds(slowdown.after_ms - slowdown.before_ms)}"
    return el("dl.card.totals", (el("div", el("dt", name), el("dd", value)) for name, value in totals.items()))


def _heat_map(scene: Scene, pace: Pace, steps: StepDetails) -> Element:
    figure = next(name for name in _HEAT if name in steps.cells)
    notes = []
    if len(steps.ranks) < len(pace.ranks):
        notes.append(f"{len(steps.ranks)} of {counted(len(pace.ranks), 'rank')} are drawn.")
    if len(steps.columns) < len(steps.steps):
        notes.append("Of steps that are close together, the slowest is drawn.")
    if scene.links.here():
        notes.append("Click a step to compare its ranks below.")
    chart = Chart("steps-by-rank", charts.heat_map(scene, steps, figure))
    return card(f"{_HEAT[figure]}, by rank and step", chart, note=" ".join(notes))


def _mean_step(scene: Scene, pace: Pace, steps: StepDetails) -> Element:
    shown = [each for each in pace.ranks if each.rank in steps.ranks][: len(steps.ranks)]
    figure = charts.by_phase([charts.label_of(scene, each.rank) for each in shown], [each.phases_ms for each in shown])
    return card("The mean step, by phase", Chart("phases", figure))


def _one_step(scene: Scene, steps: StepDetails, wanted: int | None) -> Element:
    columns = range(len(steps.columns))
    if wanted is None:
        at = max(columns, key=lambda column: max(row[column] or 0 for row in steps.cells["step"]))
    else:
        at = min(columns, key=lambda column: abs(steps.columns[column] - wanted))
    rows = [
        {phase: steps.cells[phase][row][at] for phase in charts.PHASES if phase in steps.cells}
        for row in range(len(steps.ranks))
    ]
    moves: Content = [
        [link(href, text), " "]
        for text, to in (("Earlier", at - 1), ("Later", at + 1))
        if to in columns and (href := scene.links.here(step=steps.columns[to]))
    ]
    chart = Chart("one-step", charts.by_phase([charts.label_of(scene, rank) for rank in steps.ranks], rows))
    return card(
        f"Step {steps.columns[at]:,}, by phase", chart, note=["The slowest step. " if wanted is None else None, moves]
    )
