"""Catalogued messages as objects. A million repeats of one warning become a few."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

import polars as pl

from stallscope.analyzer.catalogue import Message
from stallscope.analyzer.printed.places import Place, short_host
from stallscope.parsers.schema import MOST_RANKS

LINES_IN_A_TRACEBACK = 300
_KEPT_AT_EACH_END = 3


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
    is_uncaught: bool = False  # surely: it ended its process

    @property
    def topic(self) -> str | None:
        return self.message.topic

    @property
    def role(self) -> str:
        return self.message.role


def load_events(rows: pl.DataFrame, known: Mapping[str, Message]) -> list[Event]:
    wording = pl.col("text").str.head(80).str.replace_all("[0-9]+", "")
    key = ["file", "message", "rank", "host", "pid", "ranks", "bus_id", "code", "size", "wording"]
    rows = rows.filter(pl.col("message").is_in(list(known))).with_columns(wording=wording)
    repeats = pl.col("repeats").sum().over(key)
    rows = rows.with_columns(nth=pl.int_range(pl.len()).over(key), total=pl.len().over(key), repeats=repeats)
    nth, total = pl.col("nth"), pl.col("total")
    rows = rows.filter((nth < _KEPT_AT_EACH_END) | (nth >= total - _KEPT_AT_EACH_END))
    lists = _rank_lists(rows["ranks"].drop_nulls().unique(maintain_order=True))
    events = [
        Event(
            message=known[row["message"]],
            place=Place.of(row),
            text=row["text"],
            rank=row["rank"],
            host=short_host(row["host"]),
            pid=row["pid"],
            ranks=lists.get(row["ranks"], frozenset()),
            bus_id=row["bus_id"],
            code=row["code"],
            size=row["size"],
            detail=row["detail"],
            count=1 + (max(0, row["total"] - 2 * _KEPT_AT_EACH_END) + row["repeats"] if row["nth"] == 0 else 0),
            is_uncaught=bool(row["uncaught"]),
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


def _rank_lists(texts: Iterable[str]) -> dict[str, frozenset[int]]:
    """Of `0-3,5`. A range too large to be a job is damage, and is left out, as is what follows millions of ranks."""
    lists, room = {}, 16 * MOST_RANKS
    for text in texts:
        pairs = re.findall(r"([0-9]{1,18})(?:-([0-9]{1,18}))?", text)
        ranges = [own for first, last in pairs if (own := range(int(first), int(last or first) + 1)).stop <= MOST_RANKS]
        if (room := room - sum(map(len, ranges))) >= 0:
            lists[text] = frozenset().union(*ranges)
    return lists


def printers(events: Iterable[Event]) -> frozenset[int]:
    return frozenset(event.rank for event in events if event.rank is not None)
