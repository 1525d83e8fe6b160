"""Catalogued messages as objects. A million repeats of one warning become a few."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import chain

import polars as pl
from msgspec.structs import replace

from stallscope.analyzer import catalogue, commands, wording
from stallscope.analyzer.catalogue import Message
from stallscope.analyzer.catalogue.steps import Advice, reworded
from stallscope.analyzer.records.locations import Cited, Location, short_host
from stallscope.analyzer.records.progress import Progress
from stallscope.analyzer.records.quoted_text import is_quoted
from stallscope.analyzer.records.words import Worded, ranges_in
from stallscope.parsers.formats.messages import CAPTURES, SAME_MESSAGE
from stallscope.parsers.lines.identical_repeats import is_in_the_middle
from stallscope.parsers.schema import MOST_RANKS

LINES_IN_A_TRACEBACK = 300
_KEPT_AT_EACH_END = 3
_LINES_TO_A_CHAIN = 4
_LONGEST_FIELD = 160
_RANKS_HEARD_OUT = 256
_ANNOUNCEMENTS = ("ignored-exception", "thread-exception")
# A line of these reports gets its meaning from the lines around it, so two alike are no repeat.
_OWN_LOCATION = pl.when(pl.col("message").str.contains(r"^(?:torchrun\.entry-|cluster\.(?:pod|ras)-|ras\.)")).then(
    "line"
)


class Event(Worded, frozen=True):
    message: Message
    location: Location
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
    is_raised: bool = False  # it is the last line of a traceback
    is_in_a_thread: bool = False  # it ended a background thread, and not the process

    @classmethod
    def without_a_line(cls, message: Message, location: Location) -> "Event":
        return cls(message, location, None, None, None, frozenset(), None, None, None, None, 1, text="")

    def of(self, rank: int | None, host: str | None) -> "Event":
        """With that printer."""
        return self if rank == self.rank and host == self.host else replace(self, rank=rank, host=host)

    def is_about(self, *names: str) -> bool:
        """By its topic, or by its id."""
        return self.message.topic in catalogue.checked(*names) or self.message.id in names

    def is_just_above(self, other: "Event", lines: int = LINES_IN_A_TRACEBACK) -> bool:
        return (
            self.location.file == other.location.file
            and 0 <= (other.location.line or 0) - (self.location.line or 0) <= lines
        )

    @property
    def meaning(self) -> str:
        return self._with_fields(self.message.meaning)

    @property
    def advice(self) -> Advice:
        return reworded(self.message.advice, self._with_fields)

    def _with_fields(self, words: str) -> str:
        """`{host}` becomes what the line says, or else `HOST`. Other braces stay."""
        said = {name: getattr(self, name) for name in CAPTURES} | {"ranks": wording.rank_ranges(self.ranks) or None}
        short = {name: wording.shortened(str(own), _LONGEST_FIELD) for name, own in said.items() if own is not None}
        return commands.advice(words, **(said | short))

    @property
    def role(self) -> str:
        return self.message.role


class Events:
    """One attempt's, in the order of their files."""

    def __init__(self, events: list[Event]) -> None:
        self.all = events
        self.by_printer: dict[int | None, list[Event]] = defaultdict(list)
        self._positions: dict[str, list[int]] = defaultdict(list)  # in `all`, of each message
        for at, event in enumerate(events):
            self.by_printer[event.rank].append(event)
            self._positions[event.message.id].append(at)

    def about(self, *names: str) -> list[Event]:
        """By their topics, or by their ids."""
        catalogue.checked(*names)
        return self._of_messages(lambda message: message.topic in names or message.id in names)

    def in_role(self, *roles: catalogue.Role) -> list[Event]:
        return self._of_messages(lambda message: message.role in roles)

    def _of_messages(self, is_wanted: Callable[[Message], bool]) -> list[Event]:
        wanted = (own for own in self._positions.values() if is_wanted(self.all[own[0]].message))
        return [self.all[at] for at in sorted(chain.from_iterable(wanted))]

    @property
    def files(self) -> set[str]:
        """Those of the catalogue that their messages are of."""
        return {each.partition(".")[0] for each in self._positions}

    def are_from(self, *files: str) -> bool:
        return not self.files.isdisjoint(files)


def load_events(rows: pl.DataFrame, known: Mapping[str, Message]) -> list[Event]:
    rows = _one_peer_error_each(rows, known)
    rows = rows.filter(pl.col("message").is_in(list(known))).with_columns(
        key=pl.struct(*SAME_MESSAGE, _OWN_LOCATION).hash()
    )
    key = pl.col("key")
    left_out = ((pl.len().cast(pl.Int64) - 2 * _KEPT_AT_EACH_END).clip(0) + pl.col("repeats").sum()).over(key)
    rows = rows.with_columns(count=1 + left_out * key.is_first_distinct())
    rows = rows.filter(~is_in_the_middle(key, _KEPT_AT_EACH_END))
    return list(_with_announcements(_as_objects(rows, known)))


def _as_objects(rows: pl.DataFrame, known: Mapping[str, Message]) -> Iterator[Event]:
    """A large job has a hundred thousand, so they share what strings they can."""
    lists = _rank_lists(rows["ranks"].drop_nulls().unique(maintain_order=True))
    hosts = {host: short_host(host) for host in rows["host"].unique()}
    columns = rows.select(
        *("signs", "message", "text", "file", "line"),
        pl.when(pl.col("quote") != pl.col("text")).then("quote"),
        "time",
        pl.col("utc").fill_null(False),
        *("rank", "host", "pid", "ranks", "bus_id", "code", "size", "detail", "count"),
        pl.col("uncaught", "raised").fill_null(False),
    )
    nobody = frozenset[int]()
    for signs, name, text, file, line, quote, time, is_utc, rank, host, pid, ranks, *rest in columns.iter_rows():
        if not is_quoted(message := known[name], text):
            location = Location(file, line, text if quote is None else quote, time, is_utc)
            yield Event(
                message, location, rank, hosts[host], pid, lists.get(ranks, nobody), *rest, signs=signs, text=text
            )


def _one_peer_error_each(rows: pl.DataFrame, known: Mapping[str, Message]) -> pl.DataFrame:
    """A rank tells of one timeout in several lines. In a crowd, the first ranks tell it all and the rest only begin."""
    if rows.height <= _RANKS_HEARD_OUT:
        return rows
    is_peer_error = pl.col("message").is_in([message.id for message in known.values() if message.role == "victim"])
    early = rows.filter(is_peer_error)["rank"].drop_nulls().unique(maintain_order=True).head(_RANKS_HEARD_OUT)
    is_in_the_crowd = ~pl.col("rank").is_in(early.implode()).fill_null(True)
    rows = rows.with_columns(
        same=pl.struct("file", "message", "rank", "raised", *CAPTURES).hash(),
        is_thinned=is_peer_error & is_in_the_crowd & ~pl.col("raised").fill_null(False),
    )
    repeats = pl.when("is_thinned").then((pl.col("repeats") + 1).sum().over("same") - 1).otherwise("repeats")
    return rows.with_columns(repeats=repeats).filter(~pl.col("is_thinned") | pl.col("same").is_first_distinct())


def _with_announcements(events: Iterable[Event]) -> Iterator[Event]:
    """Python announces a traceback that does not end the process. Without tags, several can run into each other."""
    announced: dict[tuple[int, int | None], list[Event]] = defaultdict(list)
    last: dict[tuple[int, int | None], tuple[Event, Event]] = {}  # an announcement, and its exception
    for event in events:
        if not announced and event.message.topic not in _ANNOUNCEMENTS:
            yield event
            continue
        printer = (event.location.file, event.rank)
        if event.is_about(*_ANNOUNCEMENTS):
            announced[printer] += [event] * event.count
        elif event.is_about("chained") and printer in last and last[printer][1].is_just_above(event, _LINES_TO_A_CHAIN):
            announced[printer].append(last[printer][0])
        elif (event.is_raised or event.is_about("exception")) and not event.is_uncaught:
            own = announced[printer] = [each for each in announced[printer] if each.is_just_above(event)]
            if own:
                last[printer] = heading, _ = own[-1], event
                del own[-event.count :]
                if heading.is_about("thread-exception"):
                    yield replace(event, is_in_a_thread=True)
                continue
        yield event


def _rank_lists(texts: Iterable[str]) -> dict[str, frozenset[int]]:
    """What follows millions of ranks is damage, and is left out."""
    lists, room = {}, 16 * MOST_RANKS
    for text in texts:
        ranges = ranges_in(text)
        if (room := room - sum(map(len, ranges))) >= 0:
            lists[text] = frozenset().union(*ranges)
    return lists


def about(events: Iterable[Event], *names: str) -> list[Event]:
    """By their topics, or by their ids. It is several times as fast as asking each."""
    wanted = frozenset(catalogue.checked(*names))
    return [event for event in events if event.message.topic in wanted or event.message.id in wanted]


def one_of_each(events: Iterable[Event]) -> list[Event]:
    """The first of each message."""
    first: dict[str, Event] = {}
    for event in events:
        first.setdefault(event.message.id, event)
    return list(first.values())


def printers(events: Iterable[Event]) -> frozenset[int]:
    return frozenset([event.rank for event in events if event.rank is not None])


def hosts_of(events: Iterable[Event]) -> tuple[str, ...]:
    return tuple(sorted({event.host for event in events if event.host}))


def cite(events: Iterable[Event], note: str = "") -> tuple[Cited, ...]:
    """The first line, and the first from another process."""
    by_printer: dict[tuple[int | None, str | None], Event] = {}
    for event in events:
        by_printer.setdefault((event.rank, event.host), event)
    return tuple(
        Cited(event.location, note or ("" if event.rank is None else f"printed by rank {event.rank}"))
        for event in list(by_printer.values())[:2]
    )


def with_logged_times(events: list[Event], progress: Progress) -> list[Event]:
    """Python stamps no traceback, but a logger's error line just above one has its time."""

    def timed(event: Event) -> Event:
        above = progress.statement_above(event.location, event.rank)
        if above is None or not above.location.time or not above.says("error"):
            return event
        return replace(event, location=replace(event.location, time=above.location.time, is_utc=above.location.is_utc))

    return [timed(event) if event.is_raised and not event.location.time else event for event in events]
