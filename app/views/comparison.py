"""Two runs together."""

from stallscope.analyzer.comparison.difference import Comparison
from stallscope.analyzer.comparison.examination import Examination
from stallscope.app import comparison_phrases as phrases
from stallscope.app.charts import steps as charts
from stallscope.app.phrases import where
from stallscope.app.views.elements import Chart, Content, Element, card, el, table, with_commands

_MOST_RANKS = 8


def page(comparison: Comparison, good: Examination, new: Examination) -> Content:
    tone = ".warn" if comparison.reason else ".bad" if comparison.is_slower_by_more_than(0) else ".good"
    headline = el(
        f"section.card.headline{tone}",
        el(".title", el("h1", phrases.title(comparison))),
        el("p.summary", comparison.summary),
        el("dl.facts", (el("div", el("dt", name), el("dd", value)) for name, value in phrases.facts(comparison))),
    )
    before, now, rows = good.details.steps, new.details.steps, phrases.phase_rows(comparison)
    advice = el("ol.steps", (el("li", with_commands(step)) for step in comparison.next_steps))
    return [
        headline,
        card("Next steps", advice) if comparison.next_steps else None,
        card("Step time of both runs", Chart("two-runs", charts.two_runs(before, now))) if before and now else None,
        el(".halves", card("What grew", table(phrases.PHASE_HEADINGS, rows)), _ranks(comparison, good, new))
        if rows
        else None,
        _changes(comparison),
    ]


def _ranks(comparison: Comparison, good: Examination, new: Examination) -> Element | None:
    before, now = (
        {each.rank: each.phases_ms for each in pace.ranks} if (pace := run.diagnosis.pace) else {}
        for run in (good, new)
    )
    both = sorted(before.keys() & now.keys(), key=lambda rank: (rank not in comparison.culprit_ranks, rank or 0))
    if not both:
        return None
    names = {rank: f"{'⚠ ' * (rank in comparison.culprit_ranks)}rank {rank}, " * (rank is not None) for rank in both}
    labels = [f"{names[rank]}{run}" for rank in both[:_MOST_RANKS] for run in ("baseline", "new")]
    figure = charts.by_phase(labels, [run[rank] for rank in both[:_MOST_RANKS] for run in (before, now)])
    note = f"the mean step, for {_MOST_RANKS} of {len(both):,} ranks" if both[_MOST_RANKS:] else "the mean step"
    return card("Each rank, before and after", Chart("two-runs-by-phase", figure), note=note)


def _changes(comparison: Comparison) -> Element:
    items = [
        el("li", change.summary, (el("pre", f"{where(each)}: {each.text}") for each in change.evidence))
        for change in comparison.changes
    ]
    return card("What else changed", el("ul.evidence", items) if items else el("p.empty", phrases.NO_CHANGES))
