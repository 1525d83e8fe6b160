"""Two runs together."""

from stallscope.analyzer.comparison.difference import Comparison
from stallscope.analyzer.comparison.examination import Examination
from stallscope.analyzer.comparison.step_time import StepChange
from stallscope.app import comparison_phrases as phrases
from stallscope.app.charts import steps as charts
from stallscope.app.charts.ranks import name_briefly
from stallscope.app.phrases import where
from stallscope.app.scene import flags
from stallscope.app.views.elements import Chart, Content, Element, card, el, table, with_commands


def page(comparison: Comparison, good: Examination, new: Examination, rank: int | None = None) -> Content:
    """The charts draw on the same figures as the headline and the table. `rank` is the one that the reader chose."""
    tone = ".warn" if comparison.reason else ".bad" if comparison.is_slower_by_more_than(0) else ".good"
    headline = el(
        f"section.card.headline{tone}",
        el(".title", el("h1", phrases.title(comparison))),
        el("p.summary", comparison.summary),
        el("dl.facts", (el("div", el("dt", name), el("dd", value)) for name, value in phrases.facts(comparison))),
    )
    step, rows = StepChange.between(good.profile, new.profile), phrases.phase_rows(comparison)
    advice = el("ol.steps", (el("li", with_commands(step)) for step in comparison.next_steps))
    return [
        headline,
        card("Next steps", advice) if comparison.next_steps else None,
        card("Step time of both runs", Chart("two-runs", charts.two_runs(step.good, step.new))) if step else None,
        el(".halves", card(phrases.PHASES_TITLE, table(phrases.PHASE_HEADINGS, rows)), _ranks(step, rank))
        if step and rows
        else None,
        _changes(comparison),
    ]


def _ranks(step: StepChange, chosen: int | None) -> Element:
    groups = step.by_rank(chosen)
    names = [flags(each.ranks, chosen, step.culprits) + name_briefly(each.ranks) for each in groups]
    names = [charts.WHOLE_JOB] if [each.ranks for each in groups] == [()] else names
    labels = [f"{name}, {run}" for name in names for run in ("baseline", "new")]
    figure = charts.by_phase(labels, [phases for each in groups for phases in (each.good, each.new)])
    return card("The mean step, before and after", Chart("two-runs-by-phase", figure))


def _changes(comparison: Comparison) -> Element:
    items = [
        el("li", change.summary, (el("pre", f"{where(each)}: {each.text}") for each in change.evidence))
        for change in comparison.changes
    ]
    return card("What else changed", el("ul.evidence", items) if items else el("p.empty", phrases.NO_CHANGES))
