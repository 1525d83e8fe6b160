"""The terminal that a report may go to: how wide it is, and whether it takes colours."""

import os
import shutil
import sys

_WIDTH_WITHOUT_TERMINAL = 120


def width(for_stdout: bool) -> int:
    on_terminal = for_stdout and sys.stdout.isatty()
    return max(40, min(shutil.get_terminal_size().columns, 140)) if on_terminal else _WIDTH_WITHOUT_TERMINAL


def has_colours(for_stdout: bool) -> bool:
    return for_stdout and sys.stdout.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
