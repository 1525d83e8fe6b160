"""Who is missing when, who waits on whom, and in which tensors."""

from stallscope.analyzer.explore.model import Ending, Standing, Waiting
from stallscope.analyzer.wording import counted, name_ranks, shortened
from stallscope.app.charts import ranks as charts
from stallscope.app.scene import Scene
from stallscope.app.views import sources
from stallscope.app.views.elements import Chart, Content, Element, card, el, link, table, wide
from stallscope.app.views.verdict import cited

_MOST_MARKS = 24
_MOST_ROWS = 16
_STATES = {"waited": "waiting", "absent": "missing"}  # as in the chart


def page(scene: Scene) -> Content:
    if waiting := scene.details.waiting:
        graph = el(".halves", _waits_on(scene, waiting), _tensors(scene, waiting))
        return [_history(scene), _standings(scene), graph, _marks(scene)]
    telling = (sources.OUTPUT, sources.trace(scene.details.is_pytorch))
    lacking = [source for source in telling if not source.among(sources.inputs_of(scene))]
    why = (
        "No line or trace lists the ranks in a collective."
        + " If the job did hang, this can show who was waited for:" * bool(lacking)
    )
    return [
        _history(scene),
        _standings(scene),
        _marks(scene),
        sources.nothing_to_show("Who waits on whom", why, *lacking),
    ]


def _history(scene: Scene) -> Element | None:
    figure, left_out = charts.absences(scene), scene.details.history.ranks_left_out
    if figure is None:
        return None
    note = "Ranks with the same history share a row." + " ⚠ marks the culprit." * bool(scene.culprits)
    more = el("p.note", f"Not shown: {name_ranks(left_out)}.") if left_out else None
    return card("Who is missing when", wide(Chart("absences", figure)), more, note=note)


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
        (link(scene.links.to_evidence(t.evidence), t.name, look=".mono"), t.ready, el("b", t.missing or "unknown"))
        for t in waiting.tensors
    )
    notes = [f"And {waiting.tensors_left_out:,} more."] * bool(waiting.tensors_left_out)
    notes += ["Horovod cut its list with “...”, so more tensors are stalled than it names."] * waiting.list_is_cut
    what = "Collective" if scene.details.is_pytorch else "Tensor"
    listed = table([what, "Ready ranks", "Missing ranks"], rows, ".tensors")
    return card(f"Stalled {what.lower()}s", listed, note=" ".join(notes))


def _standings(scene: Scene) -> Element | None:
    found = scene.details.standings
    shown = [each for number, each in enumerate(found) if number < _MOST_ROWS or scene.rank in each.ranks]
    if len(shown) < len(found) and (largest := max(found, key=lambda each: each.count)) not in shown:
        shown.append(largest)
    more = sum(each.count for each in found) - sum(each.count for each in shown)
    note = "Ranks with one state, wait and stack share a row; the odd ones come first."
    rows = table(
        ["Who", "State", "Waits in", "Stack", "Exit"], (_standing(scene, each) for each in shown), ".standings"
    )
    rest = el("p.note", f"and {counted(more, 'more rank')}; choose one to see it") if more else None
    return card("Where each rank stood", rows, rest, note=note) if found else None


def _standing(scene: Scene, standing: Standing) -> Element:
    ranks, to = standing.ranks, scene.links.to_evidence
    who = scene.flags(ranks) + name_ranks(ranks) if ranks else f"{counted(standing.count, 'process')}, rank unknown"
    calls = standing.waits_in[0] + " and others" * bool(standing.waits_in[1:]) if standing.waits_in else None
    stack = link(to(standing.stack), standing.where, look=".mono") if standing.stack else None
    cells: list[Content] = [
        link(scene.links.here(rank=ranks[0]) if len(ranks) == 1 else None, who),
        _STATES.get(standing.state, standing.state) if standing.state else el("span.dim", "not shown"),
        link(to(standing.wait) if standing.wait else None, calls, look=".mono"),
        [stack, el(".dim", standing.activity) if standing.activity else None],
        [
            el("div", f"{name_ranks(each.ranks)}: " * (each.ranks != ranks), link(to(each.evidence), _ending(each)))
            for each in standing.endings
        ],
    ]
    is_chosen = scene.rank in ranks
    look = "tr" + ".culprit" * (not scene.culprits.isdisjoint(ranks)) + ".chosen" * is_chosen
    return el(look, (el("td", cell) for cell in cells), data_chosen="1" if is_chosen else None)


def _ending(ending: Ending) -> str:
    how = "failed" if ending.status is None else f"status {ending.status}"
    return (f"signal {ending.signal}" if ending.signal else how) + ", by the launcher" * ending.is_cleanup


def _marks(scene: Scene) -> Element | None:
    rows = [
        (
            el("span.nowrap", charts.label_of(scene, row.ranks)),
            el("span.nowrap", charts.MARKS[mark.kind][0]),
            [
                cited(scene, mark.evidence),
                el("span.dim", f"of rank {row.ranks[0]} ") if row.ranks[1:] else None,
                el("span.dim", "(not on the chart: its time is unknown)") if mark.at is None else None,
                el("div.mono", shortened(mark.evidence.text, 300)),
            ],
        )
        for row in scene.details.history.rows
        for mark in row.marks
    ]
    if not rows:
        return None
    more = f"the first {_MOST_MARKS} of {len(rows)}" if rows[_MOST_MARKS:] else None
    return card("Errors and exits", table(["Who", "What", "First such line"], rows[:_MOST_MARKS], ".marks"), note=more)
