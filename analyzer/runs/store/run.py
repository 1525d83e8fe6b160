"""A run's tables, read from memory and from Parquet files."""

import zlib
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import polars as pl
from msgspec import Struct

from stallscope.analyzer import catalogue
from stallscope.analyzer.catalogue.site import SiteRules
from stallscope.parsers import schema, vocabulary
from stallscope.parsers.lines.style import Style
from stallscope.parsers.schema import SCHEMAS

if TYPE_CHECKING:
    from stallscope.analyzer.runs.unparsed import Saved, Unparsed

_READER_VERSION = 12  # raise it when the parsers make other rows of the same lines


class Origin(Struct, frozen=True):
    """The logs that a run was read from."""

    path: str = ""
    # By these `--each` knows a job again: digests of its files' sizes and times, and of its accounting.
    files: str = ""
    rows: str = ""
    read_at: float = 0

    @property
    def name(self) -> str:
        return Path(self.path).name


class Run:
    def __init__(
        self,
        frames: Mapping[str, Sequence[pl.DataFrame]],
        parts: Mapping[str, Sequence[Path]],
        exit_code: int | None,
        rules: SiteRules,
        read_with: str | None,
        origin: Origin,
        unparsed: Mapping[int, Style],
    ) -> None:
        self._frames, self._parts, self.rules, self._read_with = frames, parts, rules, read_with
        self.origin = origin
        self.unparsed = unparsed  # the large logs, whose stored lines have no ranks
        self.exit_code = exit_code  # the job's, if the user gave it
        self.other_jobs = 0  # in the input, which were left out
        self.may_be_several_jobs = False
        # The stored `collectives` of a large log are only those that the prefilter let through.
        self.every_call: Callable[[], pl.LazyFrame] = self._calls_in_lines
        self.saved: Saved = lambda name, make: make()  # may keep what is read from those lines for the next process

    @property
    def is_current(self) -> bool:
        """Whether its tables are what this release would make of its lines."""
        return self._read_with == this_reader()

    @property
    def has_only_logs(self) -> bool:
        """Whether its reader skipped scripts, settings and notes, so that every file with lines was meant as a log."""
        return self._read_with is not None  # from format 5 on

    def with_tables(self, other: "Run", names: Collection[str]) -> "Run":
        """With those tables taken from the other."""
        frames = {name: (other if name in names else self)._frames.get(name, ()) for name in SCHEMAS}
        parts = {name: (other if name in names else self)._parts.get(name, ()) for name in SCHEMAS}
        return Run(frames, parts, self.exit_code, self.rules, other._read_with, self.origin, self.unparsed)

    def pieces(self, table: str) -> list[pl.LazyFrame]:
        """The stored rows in order, in pieces that each fit into memory."""
        on_disk = [scan_parts(table, [part]) for part in self._parts.get(table, ())]
        return on_disk + ([pl.concat(self._frames[table]).lazy()] if self._frames.get(table) else [])

    def scan(self, table: str) -> pl.LazyFrame:
        """The stored rows, of a table that can be larger than memory."""
        parts = self._parts.get(table)
        on_disk = scan_parts(table, parts) if parts else schema.empty(table).lazy()
        return pl.concat([on_disk, *(frame.lazy() for frame in self._frames.get(table, ()))])

    def scan_in_full(self, table: str) -> pl.LazyFrame:
        """With the ranks and the calls that are still to be read from the lines of large logs."""
        if table == "collectives":
            return self.every_call()
        return self._on_demand.lines() if table == "lines" and self.unparsed else self.scan(table)

    def table(self, table: str) -> pl.DataFrame:
        """In full."""
        if self._parts.get(table) or (self.unparsed and table in ("lines", "collectives")):
            return self.scan_in_full(table).collect()
        frames = self._frames.get(table) or [schema.empty(table)]
        return frames[0] if len(frames) == 1 else pl.concat(frames)

    def has(self, table: str) -> bool:
        return bool(self._parts.get(table) or self._frames.get(table))

    def _calls_in_lines(self) -> pl.LazyFrame:
        stored = self.scan("collectives")
        if not self.unparsed:
            return stored
        return pl.concat([stored.filter(~pl.col("file").is_in(list(self.unparsed))), self._on_demand.collectives()])

    @cached_property
    def _on_demand(self) -> "Unparsed":
        from stallscope.analyzer.runs.unparsed import Unparsed  # a plain report is spared its start-up

        return Unparsed(self.pieces("lines"), self.unparsed, self.saved)


@cache
def this_reader() -> str:
    known = repr((catalogue.patterns(catalogue.messages()), vocabulary.PATTERNS))
    return f"{_READER_VERSION}-{zlib.crc32(known.encode()):08x}"


def scan_parts(table: str, parts: Sequence[Path]) -> pl.LazyFrame:
    """A column that a later format added is null."""
    return pl.scan_parquet(list(parts), glob=False, schema=SCHEMAS[table], missing_columns="insert")
