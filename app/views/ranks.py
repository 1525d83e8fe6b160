"""Who is missing when, who waits on whom, and in which tensors."""

from stallscope.analyzer.explore.model import Waiting
from stallscope.analyzer.wording import counted, name_ranks, shortened
from stallscope.app.charts import ranks as charts
from stallscope.app.scene import Scene
from stallscope.app.views import sources
from stallscope.app.views.elements import Chart, Content, Element, card, el, link, table
from stallscope.app.views.verdict import cited

_MOST_MARKS = 24


def page(scene: Scene) -> Content:
    waiting = scene.details.waiting
    if waiting:
        return [
            _history(scene),
            el(".halves", _waits_on(scene, waiting), _tensors(scene, waiting)),
            _stacks(scene),
            _marks(scene),
        ]
    telling = (sources.OUTPUT, sources.trace(scene.details.is_pytorch))
    lacking = [source for source in telling if not source.among(scene.diagnosis.inputs)]
    why = (
        "No line or trace lists the ranks in a collective."
        + " If the job did hang, this can show who was waited for:" * bool(lacking)
    )
    return [
        _history(scene),
        _stacks(scene),
        _marks(scene),
        sources.nothing_to_show("Who waits on whom", why, *lacking),
    ]


def _history(scene: Scene) -> Element | None:
    figure, left_out = charts.absences(scene), scene.details.history.ranks_left_out
    if figure is None:
        return None
    note = "Ranks with the same history share a row." + " ⚠ marks the culprit." * bool(scene.culprits)
    more = el("p.note", f"Not shown: {name_ranks(left_out)}.") if left_out else None
    return card("Who is missing when", Chart("absences", figure), more, note=note)


def _waits_on(scene: Scene, waiting: Waiting) -> Element:
    notes = [
        "A cycle: these ranks wait on each other." * any(edge.is_in_cycle for edge in waiting.edges),
        "At the last stall warning, which cleared." * waiting.has_cleared,
        f"{counted(waiting.ranks_left_out, 'more rank')} in other states." * bool(waiting.ranks_left_out),
    ]
    note = " ".join(filter(None, notes)) or "An arrow points at the ranks that are waited for."
    return card("Who waits on whom", Chart("waits-on", charts.waits_on(scene, waiting)), note=note)


def _tensors(scene: Scene, waiting: Waiting) -> Element:
    rows = (
        (link(scene.links.to_evidence(t.evidence), shortened(t.name, 200), look=".mono"), t.ready, el("b", t.missing))
        for t in waiting.tensors
    )
    more = f"and {waiting.tensors_left_out:,} more" if waiting.tensors_left_out else None
    what = "Collective" if scene.details.is_pytorch else "Tensor"
    return card(f"Stalled {what.lower()}s", table([what, "Ready ranks", "Missing ranks"], rows, ".tensors"), note=more)


def _stacks(scene: Scene) -> Element | None:
    rows = [
        (
            charts.label_of(scene, group.ranks) if group.ranks else counted(group.count, "process"),
            group.doing,
            [el("span.mono", f"{group.where} "), cited(scene, group.evidence)],
        )
        for group in scene.details.stacks
    ]
    return card("Stacks", table(["Who", "What", "Where"], rows), note="the rarest first") if rows else None


def _marks(scene: Scene) -> Element | None:
    rows = [
        (
            el("span.nowrap", charts.label_of(scene, row.ranks)),
            el("span.nowrap", charts.MARKS[mark.kind][0]),
            [
                cited(scene, mark.evidence),
                el("span.dim", "not on the axis: its time is unknown") if mark.at is None else None,
                el("div.mono", shortened(mark.evidence.text, 300)),
            ],
        )
        for row in scene.details.history.rows
        for mark in row.marks
    ]
    if not rows:
        return None
    more = f"the first {_MOST_MARKS} of {len(rows)}" if rows[_MOST_MARKS:] else None
    return card("Errors and exits", table(["Who", "What", "First such line"], rows[:_MOST_MARKS]), note=more)
