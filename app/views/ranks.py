"""Each rank's state, the user's code that it stopped in, who waits for whom, and in which collectives."""

from itertools import groupby

from stallscope.analyzer.explore.model import Ending, Standing, Waiting
from stallscope.analyzer.result import CodeLine
from stallscope.analyzer.wording import counted, name_ranks
from stallscope.app import phrases
from stallscope.app.charts import ranks as charts
from stallscope.app.scene import Scene
from stallscope.app.views import sources
from stallscope.app.views.elements import Chart, Content, Element, card, el, link, table, wide
from stallscope.parsers.lines.shortening import shortened_quote, without_prefixes

_MOST_MARKS = 24
_MOST_ROWS = 16
_SIGNALS = {2: "SIGINT", 6: "SIGABRT", 7: "SIGBUS", 9: "SIGKILL", 11: "SIGSEGV", 15: "SIGTERM"}  # on Linux
_GRAPH = "Who waits for whom"


def page(scene: Scene) -> Content:
    waiting = scene.details.waiting
    graph = el(".halves", _waits_on(scene, waiting), _tensors(scene, waiting)) if waiting else None
    return [_standings(scene), _code(scene), _history(scene), graph, _marks(scene), None if graph else _no_graph(scene)]


def _no_graph(scene: Scene) -> Element:
    inputs, why = sources.inputs_of(scene), "The input does not show any rank waiting for another."
    telling = (sources.OUTPUT, *sources.traces(inputs, scene.details.is_pytorch)[:1])
    lacking = [source for source in telling if not source.among(inputs)]
    if not lacking or scene.diagnosis.job.outcome in ("completed", "failed"):
        return sources.nothing_to_show(_GRAPH, why)
    return sources.nothing_to_show(_GRAPH, f"{why} If the job hung, collect this next time:", *lacking)


def _history(scene: Scene) -> Element | None:
    figure, left_out = charts.absences(scene), scene.details.history.ranks_left_out
    if figure is None:
        return None
    more = el("p.note", f"Not shown: {name_ranks(left_out)}.") if left_out else None
    return card("Ranks over time", wide(Chart("absences", figure)), more)


def _waits_on(scene: Scene, waiting: Waiting) -> Element:
    if not waiting.edges:
        return sources.nothing_to_show(_GRAPH, "The input does not show which ranks were waited for.")
    notes = ["Each arrow points from waiting ranks to the ranks that they wait for."]
    if any(edge.is_in_cycle for edge in waiting.edges):
        notes = ["A deadlock: these ranks wait for each other."]
    if waiting.has_cleared:
        notes.append("This was at the last stall warning. The job continued after it.")
    if waiting.ranks_left_out:
        notes.append(f"Not shown: {counted(waiting.ranks_left_out, 'more rank')}.")
    return card(_GRAPH, Chart("waits-on", charts.waits_on(scene, waiting)), note=" ".join(notes))


def _tensors(scene: Scene, waiting: Waiting) -> Element:
    rows = (
        (
            link(scene.links.to_evidence(each.evidence), each.name, look=".mono"),
            _listed(each.ready),
            _listed(each.missing, "b"),
        )
        for each in waiting.tensors
    )
    notes = [f"{waiting.tensors_left_out:,} more are not shown."] if waiting.tensors_left_out else []
    if waiting.list_is_cut:
        notes.append("Horovod cut its list with “...”, so more tensors are stalled than it names.")
    what = "Tensor" if sources.is_horovod(sources.inputs_of(scene)) else "Collective"
    listed = table([what, "Reached by", "Not reached by"], rows, ".tensors")
    return card(f"{what}s that {'stalled' if waiting.has_cleared else 'did not finish'}", listed, note=" ".join(notes))


def _listed(ranges: str, tag: str = "span") -> Element:
    """A bare number would read as a count."""
    if not ranges:
        return el("span.dim.nowrap", "not known")
    return el(f"{tag}.nowrap", f"rank {ranges}") if ranges.isdigit() else el(tag, f"ranks {ranges}")


def _standings(scene: Scene) -> Element | None:
    """Only the columns that have something to show."""
    if not (found := scene.details.standings):
        return None
    largest = max(found, key=lambda each: each.count)
    shown = [each for n, each in enumerate(found) if n < _MOST_ROWS or scene.rank in each.ranks or each is largest]
    cells = [_cells(scene, each) for each in shown]
    headings = [heading for heading in cells[0] if any(row[heading] for row in cells)]
    rows = (
        el(
            "tr" + scene.row_look(each.ranks),
            (el("td", row[heading]) for heading in headings),
            data_chosen="1" if scene.rank in each.ranks else None,
        )
        for each, row in zip(shown, cells, strict=True)
    )
    more = sum(len(each.ranks) for each in found) - sum(len(each.ranks) for each in shown)
    rest = f"Not shown: {counted(more, 'more rank')}. Type a rank in the box at the top to see it." if more else None
    note = ["⚠ marks the culprit. "] if scene.culprits else []
    if any(each.state == "missing" for each in shown):
        note.append("A missing rank never reached the collective that the others wait in.")
    return card("How each rank ended", table(headings, rows, ".standings"), rest and el("p.note", rest), note=note)


def _cells(scene: Scene, standing: Standing) -> dict[str, Content]:
    ranks, stack, error, to = standing.ranks, standing.stack, standing.error, scene.links.to_evidence
    who = scene.flags(ranks) + name_ranks(ranks) if ranks else charts.UNKNOWN_RANK
    if not ranks and standing.count > 1:
        who += f" ({counted(standing.count, 'process')})"
    calls = ", ".join(standing.waits_in[:1]) + (" and others" if standing.waits_in[1:] else "")
    return {
        "Ranks": link(scene.links.here(rank=ranks[0]) if len(ranks) == 1 else None, who),
        "State": _state(scene, standing),
        "Collective": link(to(standing.wait) if standing.wait else None, calls, look=".mono") if calls else None,
        "Line of code": [link(to(stack), standing.where, look=".mono"), el(".dim", standing.activity)]
        if stack
        else None,
        "Error": link(to(error), shortened_quote(without_prefixes(error.text), 200), look=".mono") if error else None,
        "Exit": [
            el(
                ".nowrap",
                "" if each.ranks == ranks else f"{name_ranks(each.ranks)}: ",
                link(to(each.evidence), _ending(each)),
            )
            for each in standing.endings
        ],
    }


def _state(scene: Scene, standing: Standing) -> Content:
    suspects = (each for each in scene.diagnosis.verdict.suspects if set(each.ranks).intersection(standing.ranks))
    lead = next((el("div", el("b", "suspect"), f": {each.reason}") for each in suspects), None)
    return [charts.STATE_NAMES[standing.state], lead] if standing.state else lead or el("span.dim", "not known")


def _ending(ending: Ending) -> str:
    how = "failed" if ending.status is None else f"exit code {ending.status}"
    if ending.signal:
        how = f"signal {ending.signal}" + (f" ({_SIGNALS[ending.signal]})" if ending.signal in _SIGNALS else "")
    return f"{how}, stopped by the launcher" if ending.is_cleanup else how


def _code(scene: Scene) -> Content:
    """A report has it just above, in its verdict."""
    code = scene.diagnosis.verdict.code
    if code is None or not code.files or scene.links.here() is None:
        return None
    files = groupby(code.lines, lambda line: line.file)
    return [
        card("Your code", table(["", "", ""], _code_rows(scene, list(own)), ".code"), note=file) for file, own in files
    ]


def _code_rows(scene: Scene, lines: list[CodeLine]) -> list[Element]:
    texts = [line.text.expandtabs(4) for line in lines]
    indent = min((len(text) - len(text.lstrip()) for text in texts if text.strip()), default=0)
    return [
        el(
            "tr"
            + scene.row_look(line.ranks)
            + (".cause" if line.is_cause else "")
            + (".gap" if line.line > above + 1 else ""),
            el("td.number.dim", str(line.line)),
            el("td", el("pre", text[indent:])),
            el("td", scene.flags(line.ranks), line.note),
        )
        for line, text, above in zip(lines, texts, [lines[0].line, *(line.line for line in lines)], strict=False)
    ]


def _marks(scene: Scene) -> Element | None:
    rows = [
        (
            el("span.nowrap", "whole job" if mark.kind == "stop" else charts.label_of(scene, row.ranks)),
            el("span.nowrap", charts.MARKS[mark.kind][0]),
            [
                link(scene.links.to_evidence(mark.evidence), phrases.where(mark.evidence), look=".where"),
                el("span.dim", f"from rank {row.ranks[0]} ") if row.ranks[1:] else None,
                el("div.mono", shortened_quote(mark.evidence.text, 300)),
            ],
        )
        for row in scene.details.history.rows
        for mark in row.marks
    ]
    if not rows:
        return None
    more = f"The first {_MOST_MARKS} of {len(rows)}." if rows[_MOST_MARKS:] else None
    return card("Errors and exits", table(["Ranks", "Event", "Log line"], rows[:_MOST_MARKS], ".marks"), note=more)
