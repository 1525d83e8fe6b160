"""Lines of a log, as the Logs page and the report show them."""

from collections.abc import Callable, Iterator, Mapping, Sequence

from stallscope.analyzer.explore.log_search import LogLine, Position
from stallscope.app.views.elements import Element, el, link

_SIGNS = {"error": "E", "warning": "W", "info": ""}


def listing(
    lines: Sequence[LogLine],
    files: Mapping[int, str],
    href: Callable[[LogLine], str | None],
    focus: Position | None = None,
    has_context: bool = False,
) -> Element:
    return el(".log", _rows(lines, files, href, focus, has_context))


def _rows(
    lines: Sequence[LogLine],
    files: Mapping[int, str],
    href: Callable[[LogLine], str | None],
    focus: Position | None,
    has_context: bool,
) -> Iterator[Element]:
    previous: LogLine | None = None
    for line in lines:
        is_new_file = previous is None or previous.file != line.file
        if is_new_file and line.file in files:
            yield el(".file", files[line.file])
        has_gap = has_context and previous is not None and not is_new_file and line.line > previous.line + 1
        is_focus = (line.file, line.line) == focus
        looks = [line.severity, *["focus"] * is_focus, *["context"] * (not line.is_match), *["gap"] * has_gap]
        cut = f" … and {line.characters_cut:,} more characters" if line.characters_cut else ""
        # The sign and the rank are drawn by the style sheet, so that copying lines gives only their text.
        yield el(
            ".line." + ".".join(looks),
            link(href(line), str(line.line), look=".number"),
            el("span.text", line.text + cut, data_rank="" if line.rank is None else str(line.rank)),
            data_sign=_SIGNS[line.severity],
            data_asked="1" if is_focus else None,
        )
        previous = line
