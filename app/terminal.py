"""Laying out text for a terminal. Log text stays text: it is never markup, and never an escape sequence."""

from collections.abc import Iterable
from io import StringIO

from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from stallscope.app import screen
from stallscope.app.inert import inert


def plain(text: str, style: str = "") -> Text:
    return Text(inert(text), style)


def hanging(rows: Iterable[tuple[Text, RenderableType]]) -> Table:
    """Labels on the left, and text that wraps beside them."""
    table = Table.grid(padding=(0, 1))
    table.add_column(no_wrap=True)
    table.add_column(overflow="fold")
    for label, text in rows:
        table.add_row(label, text)
    return table


def to_string(parts: Iterable[RenderableType], for_stdout: bool = True) -> str:
    """Coloured only if it is going to a terminal."""
    out = StringIO()
    console = Console(file=out, width=screen.width(for_stdout), force_terminal=screen.has_colours(for_stdout))
    for part in parts:
        console.print(part)
    return "".join(line.rstrip() + "\n" for line in out.getvalue().splitlines())
