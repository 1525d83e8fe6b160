"""Files that are added to a run: which of them it has already, and which have grown since."""

import re
from collections import defaultdict
from collections.abc import Iterator

import polars as pl
from msgspec import Struct

from stallscope.analyzer.runs.store import Run
from stallscope.parsers.schema import OF_PROFILES

_NUMBERED = re.compile(r" \([0-9]+\)(?=(?:\.[^./]*)?$)")
CONTENT = ("lines", "timeline_events", "calls", "dumps", *OF_PROFILES)


class Additions(Struct, frozen=True):
    names: dict[int, str]  # of the files to keep
    new: list[str]
    known: list[str]
    grown: list[str]


def sort_out(run: Run, first_added: int) -> Additions:
    """Only a file of the same name can be a copy: two ranks or hosts may print the same."""
    names: dict[int, str] = dict(run.table("files").select("file", "name").iter_rows())
    earlier: dict[str, list[int]] = defaultdict(list)
    for file in range(first_added):
        earlier[_path(names[file])[-1]].append(file)
    found = Additions(dict(names), [], [], [])
    for file in range(first_added, len(names)):
        namesakes = [old for old in earlier[_path(names[file])[-1]] if _is_one_name(names[old], names[file])]
        if (old := next((old for old in namesakes if _begins_with(run, old, file)), None)) is not None:
            del found.names[file]
            found.known.append(names[old])
        elif (old := next((o for o in namesakes if o in found.names and _begins_with(run, file, o)), None)) is not None:
            found.names[file] = found.names.pop(old)
            found.grown.append(names[old])
        else:
            found.new.append(names[file])
    return found


def _path(name: str) -> list[str]:
    return _NUMBERED.sub("", name).split("/")


def _is_one_name(one: str, other: str) -> bool:
    """With or without the folders or the archive around it."""
    return all(a == b for a, b in zip(reversed(_path(one)), reversed(_path(other)), strict=False))


def _begins_with(run: Run, file: int, start: int) -> bool:
    return all(_tables_begin_alike(run, file, start))


def _tables_begin_alike(run: Run, file: int, start: int) -> Iterator[bool]:
    for table in filter(run.has, CONTENT):
        whole, part = (run.scan(table).filter(file=each).drop("file") for each in (file, start))
        if table == "calls":
            whole, part = (rows.filter(pl.col("line").is_null()) for rows in (whole, part))
        count = part.select(pl.len()).collect().item()
        if table == "lines" and count:  # the copy may have been taken in the middle of a line
            count -= 1
            whole, part = (rows.select("line", "text") for rows in (whole, part))
            own, last = (rows.slice(count, 1).collect()["text"] for rows in (whole, part))
            yield len(own) == 1 and own[0].startswith(last[0])
        digest = pl.struct(pl.all()).hash().sum()
        one, other = (rows.head(count).select(digest).collect(engine="streaming").item() for rows in (whole, part))
        yield one == other
