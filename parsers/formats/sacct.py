"""sacct's table, whatever its columns, their order and their delimiter, retold as `sacct -P` prints it by default."""

import csv
import re
from collections.abc import Callable

from stallscope.parsers.formats.retelling import RetoldLine

_LINES_ABOVE_THE_HEADER = 5
_LONGEST_ROW = 1 << 16  # the csv module refuses a cell of twice that
_HEADER = re.compile(r"(?=.*\bJobID(?:Raw)?\b)(?=.*\bState\b)[\w|,;\t\" ]+")
_JOB = re.compile(r"[0-9]+(?:[_+.]\S*)?")
_Cells = Callable[[str], list[str]]


def is_table(head: bytes) -> bool:
    """Not a log that only begins with one."""
    lines = head.decode("utf-8", "replace").splitlines()
    if not any(map(_HEADER.fullmatch, lines[:_LINES_ABOVE_THE_HEADER])):
        return False
    others = [told for told, line in zip(_retold(lines), lines, strict=True) if told is line and line.strip()]
    return len(others) <= _LINES_ABOVE_THE_HEADER + len(lines) // 2


def retell(data: bytes) -> list[RetoldLine]:
    lines = [line.removesuffix("\r") for line in data.decode("utf-8", "replace").removesuffix("\n").split("\n")]
    pairs = zip(_retold(lines), lines, strict=True)
    return [RetoldLine(told, number, line.strip()) for number, (told, line) in enumerate(pairs, 1)]


def _retold(lines: list[str]) -> list[str]:
    """What is no row stays as it is."""
    told, names, cells = [], list[str](), _delimited("|")
    for line, following in zip(lines, [*lines[1:], ""], strict=True):
        if _HEADER.fullmatch(line):
            delimiter = next((each for each in "|;\t," if each in line), None)
            cells = _delimited(delimiter) if delimiter else _fixed(following)
            names = cells(line)
        row = dict(zip(names, cells(line), strict=False))
        job = row.get("JobID") or row.get("JobIDRaw") or ""
        if _JOB.fullmatch(job) and row.get("State"):
            line = "|".join([job, row.get("JobName", ""), row["State"], row.get("ExitCode") or "0:0"])
        told.append(line)
    return told


def _delimited(delimiter: str) -> _Cells:
    def cells(line: str) -> list[str]:
        rows = csv.reader([line[:_LONGEST_ROW].replace("\r", "")], delimiter=delimiter)
        return [cell.strip() for row in rows for cell in row]

    return cells


def _fixed(rule: str) -> _Cells:
    """The dashes below the header show where the columns are, unless a paste has squeezed the spaces."""
    spans = [dashes.span() for dashes in re.finditer("-+", rule)] if re.fullmatch("[- ]+", rule) else []

    def cells(line: str) -> list[str]:
        is_aligned = spans and all(line[stop : stop + 1] in ("", " ") for _, stop in spans)
        return [line[start:stop].strip() for start, stop in spans] if is_aligned else []

    return cells
