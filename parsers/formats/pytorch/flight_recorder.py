"""Flight Recorder dumps, as pickles or as JSON, to tables. A dump has one rank's most recent collectives."""

import re
from collections.abc import Mapping
from functools import lru_cache

import polars as pl

from stallscope.parsers import schema
from stallscope.parsers.formats.pytorch import dump_entries
from stallscope.parsers.formats.pytorch.dump_entries import BEFORE_JSON, Dump, Kind
from stallscope.parsers.formats.pytorch.plain_pickle import is_pickle as is_pickle
from stallscope.parsers.lines.stamps import if_possible
from stallscope.parsers.schema import SCHEMAS, Tables

KIND = "a Flight Recorder dump"
_OWN_KEYS = re.compile(rb"pg_config|pg_status|profiling_name")
_OWN_JSON_KEYS = re.compile(rb'"(?:pg_config|pg_status|profiling_name)"\s*:')
_KIND_COLUMNS = {name: SCHEMAS["calls"][name] for name in ("file", "rank", *Kind._fields)}


def is_dump(head: bytes) -> bool:
    if is_pickle(head):
        return bool(_OWN_KEYS.search(head))
    return b"{" in head and bool(BEFORE_JSON.match(head) and _OWN_JSON_KEYS.search(head))


def parse(file: int, name: str, data: bytes) -> Tables:
    """Raises ValueError, with the reason."""
    return tables({file: dump_entries.read(name, data)})


def tables(dumps: Mapping[int, Dump]) -> Tables:
    """The rows of the dumps, which are given by their files' numbers."""
    sizes = ({"file": file, "rank": dump.rank, "entries": len(dump.entries) // 3} for file, dump in dumps.items())
    return {"dumps": schema.from_rows("dumps", sizes), "groups": _groups(dumps), "calls": _calls(dumps)}


def _calls(dumps: Mapping[int, Dump]) -> pl.DataFrame:
    rows = [(file, dump.rank, *kind) for file, dump in dumps.items() for kind in dump.kinds]
    if not rows:
        return schema.empty("calls")
    kinds = pl.DataFrame(rows, schema=_KIND_COLUMNS, orient="row")
    packed = b"".join(dump.entries for dump in dumps.values())
    numbers = pl.Series([packed]).bin.reinterpret(dtype=pl.Array(pl.Int64, len(packed) // 8)).explode()
    kind, sequence, time = (numbers.gather_every(3, offset) for offset in range(3))
    counts = pl.DataFrame(
        [(len(dump.kinds), len(dump.entries) // 3) for dump in dumps.values() if dump.kinds],
        ["kinds", "entries"],
        orient="row",
    )
    first_kind = counts.select((pl.col("kinds").cum_sum() - pl.col("kinds")).repeat_by("entries").explode()).to_series()
    calls = kinds[first_kind + kind].with_columns(sequence=sequence, time=time.replace(0, None), utc=True)
    return schema.conform("calls", calls.with_columns(if_possible(pl.col("time").cast(pl.Datetime("us")))))


def _groups(dumps: Mapping[int, Dump]) -> pl.DataFrame:
    rows = [
        (file, name, description, _members(ranks) if isinstance(ranks, str) else _ranks(ranks))
        for file, dump in dumps.items()
        for name, description, ranks in dump.groups
    ]
    return schema.conform("groups", pl.DataFrame(dict(zip(SCHEMAS["groups"], zip(*rows, strict=True), strict=False))))


@lru_cache(maxsize=8)  # every rank's dump lists the whole world
def _members(listed: str) -> pl.Series:
    return _ranks(list(map(int, re.findall("[0-9]{1,7}", listed))))


def _ranks(numbers: list[int]) -> pl.Series:
    return pl.Series(numbers, dtype=pl.Int32, strict=False)
