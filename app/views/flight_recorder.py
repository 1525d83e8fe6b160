"""PyTorch's Flight Recorder: the last call of every rank, and the calls in one rank's dump."""

from datetime import UTC, datetime

from stallscope.analyzer.explore.model import DumpPart, RecordedCall, Recorder
from stallscope.analyzer.result import Evidence
from stallscope.analyzer.wording import counted, name_ranks
from stallscope.app.scene import Scene
from stallscope.app.views import sources
from stallscope.app.views.elements import Content, Element, badge, card, el, link, table

_HEADINGS = ("Process group", "Collective", "Input", "State", "Called at")
# Gloo retires a call whether it has finished or timed out.
_STATES = {
    "pending": ("not finished", ".warn"),
    "completed": ("finished", ""),
    "retired": ("finished or timed out", ""),
}


def without_dumps() -> Element:
    why = "The input has no Flight Recorder dump. With PyTorch, the dumps show the last collectives of every rank."
    return sources.nothing_to_show("Flight Recorder", why, sources.FLIGHT_RECORDER)


def last_calls(scene: Scene, recorder: Recorder) -> Element:
    rows = (
        el(
            "tr" + scene.row_look(each.ranks),
            el("td", link(scene.links.to_evidence(place), scene.flags(each.ranks) + name_ranks(each.ranks))),
            _cells(recorder, each.call),
        )
        for each in recorder.last_calls
        for place in [Evidence(each.file, None, "", "", each.call.time)]
    )
    notes = [f"No dump from {name_ranks(recorder.ranks_without)}."] if recorder.ranks_without else []
    notes += [f"{counted(recorder.last_calls_left_out, 'more row')} not shown."] if recorder.last_calls_left_out else []
    return card(
        "Where each rank stopped",
        table(["Ranks", *_HEADINGS], rows, ".calls"),
        el("p.note", " ".join(notes)) if notes else None,
        note="The first collective that a rank did not finish, or else its last one. "
        "All ranks of a process group must make the same calls in the same order.",
    )


def dump(scene: Scene, recorder: Recorder, part: DumpPart) -> Element:
    title = scene.flags((part.rank,)) + f"Calls of rank {part.rank}"
    if not part.calls:
        return card(title, el("p.empty", "This dump has no calls."), note=part.file)
    first, last = part.calls[0][0], part.calls[-1][0]
    rows = (
        el("tr.focus" if number == part.focus else "tr", el("td.mono.nowrap", _time(call)), _cells(recorder, call))
        for number, call in part.calls
    )
    moves = {"Earlier": first if first > 1 else None, "Later": last if last < part.count else None}
    hrefs = {text: scene.links.here(file=part.file, at=None, call=to) for text, to in moves.items() if to}
    pager = el(
        ".pager",
        el("span.dim", f"Calls {first:,} to {last:,} of {part.count:,}"),
        (link(href, text, look=".button") for text, href in hrefs.items() if href),
    )
    return card(title, table(["Time (UTC)", *_HEADINGS], rows, ".calls"), pager, note=part.file)


def _cells(recorder: Recorder, call: RecordedCall) -> Content:
    cells: list[Content] = [
        recorder.group_names.get(call.group, f"group {call.group}"),
        el("span.mono", f"{call.op} #{call.sequence}"),
        el("span.mono", call.sizes),
        badge(*_STATES[call.state]),
        el("span.mono", call.frame),
    ]
    return [el("td", cell) for cell in cells]


def _time(call: RecordedCall) -> str:
    return "" if call.time is None else f"{datetime.fromtimestamp(call.time, UTC):%H:%M:%S.%f}"[:-3]
