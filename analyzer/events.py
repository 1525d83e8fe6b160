"""Catalogued messages as objects. A million repeats of one warning become a few."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import polars as pl

from stallscope.analyzer import catalogue
from stallscope.analyzer.catalogue import Message
from stallscope.analyzer.places import Place, short_host

LINES_IN_A_TRACEBACK = 300
_KEPT_AT_EACH_END = 3
MOST_RANKS = 1 << 20


@dataclass(frozen=True)
class Event:
    message: Message
    place: Place
    text: str
    rank: int | None  # of the process that printed it
    host: str | None
    pid: int | None
    ranks: frozenset[int]  # those that the text names
    bus_id: str | None
    code: str | None
    size: int | None
    detail: str | None
    count: int  # lines that this one stands for

    @property
    def topic(self) -> str | None:
        return self.message.topic

    @property
    def role(self) -> str:
        return self.message.role


def load_events(rows: pl.DataFrame) -> list[Event]:
    known = catalogue.messages()
    wording = pl.col("text").str.head(80).str.replace_all("[0-9]+", "")
    key = ["file", "message", "rank", "host", "pid", "ranks", "bus_id", "code", "size", "wording"]
    rows = rows.filter(pl.col("message").is_in(list(known))).with_columns(wording=wording)
    repeats = pl.col("repeats").sum().over(key)
    rows = rows.with_columns(nth=pl.int_range(pl.len()).over(key), total=pl.len().over(key), repeats=repeats)
    nth, total = pl.col("nth"), pl.col("total")
    rows = rows.filter((nth < _KEPT_AT_EACH_END) | (nth >= total - _KEPT_AT_EACH_END))
    events = [
        Event(
            message=known[row["message"]],
            place=Place.of(row),
            text=row["text"],
            rank=row["rank"],
            host=short_host(row["host"]),
            pid=row["pid"],
            ranks=_rank_list(row["ranks"] or ""),
            bus_id=row["bus_id"],
            code=row["code"],
            size=row["size"],
            detail=row["detail"],
            count=1 + (max(0, row["total"] - 2 * _KEPT_AT_EACH_END) + row["repeats"] if row["nth"] == 0 else 0),
        )
        for row in rows.iter_rows(named=True)
    ]
    return list(_without_ignored_exceptions(events))


def _without_ignored_exceptions(events: list[Event]) -> Iterator[Event]:
    """Python announces a traceback that does not end the process."""
    announced: dict[tuple[int, int | None], int] = {}
    for event in events:
        printer, line = (event.place.file, event.rank), event.place.line or 0
        if event.topic == "ignored-exception":
            announced[printer] = line
        elif (
            event.topic == "exception" and line <= announced.pop(printer, -LINES_IN_A_TRACEBACK) + LINES_IN_A_TRACEBACK
        ):
            continue
        yield event


def _rank_list(text: str) -> frozenset[int]:
    """`0-3,5`. A range too large to be a job is damage, and is left out."""
    ranges = [(int(first), int(last or first)) for first, last in re.findall(r"([0-9]{1,9})(?:-([0-9]{1,10}))?", text)]
    return frozenset(rank for first, last in ranges if last < MOST_RANKS for rank in range(first, last + 1))


def printers(events: Iterable[Event]) -> frozenset[int]:
    return frozenset(event.rank for event in events if event.rank is not None)
