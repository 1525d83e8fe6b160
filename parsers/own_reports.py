"""Recognise stallscope's own reports, which are never read as logs and are the only files that it replaces."""

import re
from pathlib import Path

MARKER = "<!-- stallscope report -->"
_HEAD_BYTES = 4096
_START = re.compile(
    rb'\{\s*"schema_version": ?[0-9]+,\s*(?:"verdict": ?\{\s*"cause"|"reports":|"summary": [^\n]*\s*"step_time_ratio")|'
    rb".{0,200}" + MARKER.encode() + rb"|(?:[^\n]{0,100}\n){0,2}"
    rb"[\w-]+(?: \([^()\n]+\))?, (?:high|medium|low) confidence\n|"
    rb"[0-9,]+ of [0-9,]+ jobs? failed[,;\n]|"
    rb"(?:step time unknown|no clear difference|[0-9]+% (?:slower|faster))\n.*\nBaseline ",
    re.DOTALL,
)


def is_report(head: bytes) -> bool:
    """Whether a file that begins so is a report, of any command, format or release."""
    return bool(_START.match(head, 0, _HEAD_BYTES))


def is_foreign(path: Path) -> bool:
    """Whether a regular file is there whose content is not stallscope's, or cannot be checked."""
    try:
        if not path.is_file():
            return False
        with path.open("rb") as file:
            head = file.read(_HEAD_BYTES)
    except OSError:
        return True
    return bool(head) and not is_report(head)
