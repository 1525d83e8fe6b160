"""The Logs page: a line in its context, or a page of the lines that pass the filters."""

import re

from stallscope.analyzer import InputError
from stallscope.analyzer.explore.log_search import LogFilter, LogLine, Position
from stallscope.analyzer.records.severity import Severity
from stallscope.analyzer.wording import counted
from stallscope.app.dashboard.address import Address
from stallscope.app.dashboard.controls import ask_again, form, region
from stallscope.app.dashboard.library import OpenRun
from stallscope.app.views import sources
from stallscope.app.views.elements import Content, Element, el, link
from stallscope.app.views.fields import choice, text_box
from stallscope.app.views.log_lines import listing

_LINES_PER_PAGE = 120
_LINES_AROUND = 40
_SEARCH_SECONDS = 0.65
_COUNT_SECONDS = 0.15
_MOST_OPTIONS = 200
_SEVERITIES: dict[str, Severity] = {"warning": "warning", "error": "error"}
_CONTEXTS = {"": "none", "2": "2 lines", "5": "5 lines", "10": "10 lines"}


def page(run: OpenRun, address: Address) -> Content:
    if not run.tables.has("lines"):
        return sources.nothing_to_show("Logs", "The input has no log.", sources.OUTPUT, sources.NCCL)
    try:
        found = _in_context(run, address) if address.whole_number("line") else _filtered(run, address)
    except InputError as error:
        found = el("p.notice.bad", f"Cannot search: {error}.", role="alert")
    return el("section.card", _filters(run, address), found)


def _filters(run: OpenRun, address: Address) -> Element:
    hosts = [host.name for host in run.examination.diagnosis.topology.hosts if host.name]
    severities = {"": "all", "warning": "warnings and errors", "error": "errors"}
    return form(
        text_box("Find", "find", address.text("find"), "text, then Enter", ".wide"),
        choice("As", "as", {"": "text", "regex": "regex"}, address.text("as")),
        choice("Severity", "severity", severities, address.text("severity")),
        _one_of("Host", hosts, address) if hosts else None,
        _one_of("File", _log_files(run), address),
        choice("Context", "context", _CONTEXTS, address.text("context")),
        resets="line source after before",
    )


def _log_files(run: OpenRun) -> list[str]:
    return [each.file for each in run.examination.diagnosis.inputs if set(each.kinds) - {"timeline", "flight-recorder"}]


def _one_of(label: str, names: list[str], address: Address) -> Element:
    name = label.lower()
    if len(names) > _MOST_OPTIONS:
        return text_box(label, name, address.text(name), "its name")
    return choice(label, name, {"": "all"} | {each: each for each in names}, address.text(name))


def _file(run: OpenRun, name: str) -> int | None:
    number = next((number for number, each in run.logs.files.items() if each == name), None)
    if name and number is None:
        raise InputError(f"the run has no file called {name}")
    return number


def _in_context(run: OpenRun, address: Address) -> Content:
    """Whoever printed them: a filter could hide the line that was asked for."""
    focus = (_file(run, address.text("source") or address.text("file")) or 0, address.whole_number("line") or 1)
    lines = run.logs.around(focus, _LINES_AROUND, longest=8000)
    if not any(line.is_match for line in lines):
        raise InputError(f"{run.logs.files.get(focus[0])} has no line {focus[1]:,}")
    moves = {
        "Earlier": address.here(line=lines[0].line) if lines[0].line > 1 else None,
        "Later": address.here(line=lines[-1].line) if lines[-1].line == focus[1] + _LINES_AROUND else None,
        "Apply the filters from here": address.here(source=None, line=None, after=_cursor(focus), before=None),
        "Back to the list": address.here(source=None, line=None),
    }
    said = el("span.dim", f"Line {focus[1]:,} and the lines around it, without filters")
    return [_pager(said, moves), _listing(run, address, lines, focus), _pager(el("span"), moves)]


def _wanted(run: OpenRun, address: Address) -> LogFilter:
    return LogFilter(
        address.rank,
        address.text("host") or None,
        _file(run, address.text("file")),
        _SEVERITIES.get(address.text("severity"), "info"),
        address.text("find"),
        address.text("as") == "regex",
    )


def _filtered(run: OpenRun, address: Address) -> Content:
    wanted = _wanted(run, address)
    context, backwards = min(address.whole_number("context") or 0, 10), bool(address.text("before"))
    start = _position(address.text("before" if backwards else "after"))
    count = 2 * _LINES_PER_PAGE // (2 * context + 2)
    found = run.logs.search(wanted, start, count=count, backwards=backwards, context=context, seconds=_SEARCH_SECONDS)
    matches = [(line.file, line.line) for line in found.lines if line.is_match]
    earlier, later = (found.resume, None) if backwards else (None, found.resume)
    if start and backwards:
        later = (start[0], start[1] + 1)
    elif start:
        earlier = (start[0], max(0, start[1] - 1))
    moves = {
        "First": address.here(after=None, before=None) if earlier else None,
        "Earlier": address.here(after=None, before=_cursor(earlier)) if earlier else None,
        "Later": address.here(after=_cursor(later), before=None) if later else None,
        "Last": address.here(after=None, before="end") if later else None,
    }
    said = region(_position_among_all(run, wanted, matches[0] if matches else None, len(matches)))
    onward = "Earlier" if backwards else "Later"
    paused = el("p.note", f"The search is not finished. Click “{onward}” to continue it.")
    return [
        el("div", _pager(said, moves), data_chosen="1"),  # after the pager below, the next lines are read from the top
        paused if found.is_paused else None,
        [_listing(run, address, found.lines, None, context > 0), _pager(el("span"), moves)] if matches else None,
    ]


def status(run: OpenRun, address: Address) -> Content:
    """Counting a large log takes several requests, while its first lines are shown already."""
    first, shown = _position(address.text("first-shown")), address.whole_number("shown") or 0
    return _position_among_all(run, _wanted(run, address), first, shown)


def _position_among_all(run: OpenRun, wanted: LogFilter, first: Position | None, shown: int) -> Content:
    tally = run.logs.tally(wanted, first, _COUNT_SECONDS)
    lines = counted(tally.total, "line" if wanted == LogFilter() else "matching line")
    said = ("" if tally.is_whole else "at least ") + lines + ("" if wanted.rank is None else f" of rank {wanted.rank}")
    if shown and tally.before is not None and (shown < tally.total or not tally.is_whole):
        said = f"{tally.before + 1:,} to {tally.before + shown:,} of {said}"
    if tally.is_whole:
        return el("span.dim", said)
    return [el("span.dim", f"{said}; counting…"), ask_again(f"shown={shown}&first-shown={_cursor(first or (0, 0))}")]


def _pager(said: Element, moves: dict[str, str | None]) -> Element:
    return el(".pager", said, (link(href, text, look=".button") for text, href in moves.items()))


def _listing(
    run: OpenRun, address: Address, lines: tuple[LogLine, ...], focus: Position | None, has_context: bool = False
) -> Element:
    def href(line: LogLine) -> str:
        return address.here(source=run.logs.files[line.file], line=line.line)

    return listing(lines, run.logs.files, href, focus, has_context)


def _cursor(position: Position) -> str:
    return f"{position[0]}.{position[1]}"


def _position(cursor: str) -> Position | None:
    found = re.fullmatch(r"([0-9]{1,9})\.([0-9]{1,9})", cursor)
    return (int(found[1]), int(found[2])) if found else None
