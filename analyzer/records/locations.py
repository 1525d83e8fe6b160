"""A place in the input, and what can be said about the order of two."""

import re
from calendar import isleap
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import datetime
from functools import lru_cache
from itertools import starmap
from math import copysign
from typing import Any, Literal

import polars as pl
from msgspec import Struct

from stallscope.analyzer.commands import is_host
from stallscope.parsers.lines.patterns import OF_DATE
from stallscope.parsers.lines.stamps import if_possible

# Two hosts' clocks may differ by this much, and two files may be from two hosts.
CLOCK_SKEW_SECONDS = 2
UNSET_CLOCK_SECONDS = 90  # and by this much where no time service runs
NO_FILE = -1  # for what the user said, which has no line to cite

ZONES_SECONDS = 15 * 3600  # two clocks can differ by this much
Scale = Literal["local", "utc", "yearless", "dateless"]
_EPOCH, _LEAP_YEAR, _YEAR_SECONDS = datetime(1970, 1, 1), 2000, 366 * 86400
_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
# glog's `E0304 `, detectron's `03/04 `, vLLM's `INFO 03-04 ` and syslog's `Mar  4 `, or no date at all.
_WITHOUT_YEAR = re.compile(
    r"(?:(?:\([\w =]+\) )?(?:DEBUG|INFO|WARNING|ERROR))?"
    rf" ?\[?(?:(?:[IWEF](0?[1-9]|1[0-2])|([01][0-9])[/-]|({'|'.join(_MONTHS)}) +)([0-3]?[0-9]) )?"
    r"([0-2][0-9]):([0-5][0-9]):([0-5][0-9])"
)
HAS_A_STAMP = pl.col("time").is_not_null() | pl.col("quote").str.contains(f"^{_WITHOUT_YEAR.pattern}")
_SINCE_BOOT = re.compile(r"\s*\[ *[0-9]+\.[0-9]+\]")


class Location(Struct, frozen=True, gc=False):
    file: int
    line: int | None
    quote: str
    time: datetime | None = None
    is_utc: bool = False  # otherwise local time, in an unknown zone
    seconds: float | None = None  # into a timeline

    @classmethod
    def of(cls, row: Mapping[str, Any]) -> "Location":
        """Of a row from any table that quotes its line."""
        return cls(row["file"], row["line"], row["quote"], row.get("time"), bool(row.get("utc")))

    def is_before(self, other: "Location") -> bool:
        """False also where the input cannot tell."""
        if self.file == other.file and self.line is not None and other.line is not None:
            return self.line < other.line
        return (self.seconds_until(other) or 0) > CLOCK_SKEW_SECONDS

    @property
    def stamp(self) -> tuple[Scale, float] | None:
        """Seconds on a scale. Only times on one scale can be compared."""
        if self.time:
            return "utc" if self.is_utc else "local", (self.time - _EPOCH).total_seconds()
        return _stamp_without_year(found.groups()) if (found := _WITHOUT_YEAR.match(self.quote)) else None

    @property
    def counts_from_boot(self) -> bool:
        return bool(_SINCE_BOOT.match(self.quote))

    def seconds_until(self, other: "Location", in_any_zone: bool = False) -> float | None:
        """A date without a year takes the nearest. `in_any_zone` compares dates as printed, and never a bare time."""
        if (first := self.stamp) is None or (second := other.stamp) is None:
            return None
        scales = {first[0], second[0]}
        if "dateless" in scales and (in_any_zone or len(scales) > 1):
            return None
        if "utc" in scales and len(scales) > 1 and not in_any_zone:
            return None
        if "yearless" not in scales:
            return second[1] - first[1]
        since, until = (_into_the_year(at.time) if at.time else s for at, s in ((self, first[1]), (other, second[1])))
        seconds = (until - since + _YEAR_SECONDS / 2) % _YEAR_SECONDS - _YEAR_SECONDS / 2
        # Most years have no 29 February.
        leap_day = _into_the_year(datetime(_LEAP_YEAR, 2, 29))
        is_common = not any(at.time and isleap(at.time.year) for at in (self, other))
        skips_it = is_common and min(since, since + seconds) < leap_day <= max(since, since + seconds) - 86400
        return seconds - skips_it * copysign(86400, seconds)


def locations_in(rows: pl.DataFrame) -> Iterator[Location]:
    """`Location.of` each row, without a dictionary for each."""
    times = [pl.col("time"), pl.col("utc").fill_null(False)] if "time" in rows.columns else []
    return starmap(Location, rows.select("file", "line", "quote", *times).iter_rows())


@lru_cache(maxsize=1024)  # thousands of ranks print in the same second
def _stamp_without_year(groups: tuple[str, ...]) -> tuple[Scale, float] | None:
    glog, slashed, name, day, *clock = groups
    month = _MONTHS.index(name) + 1 if name else int(glog or slashed or 1)
    with suppress(ValueError):
        hour, minute, second = map(int, clock)
        time = datetime(_LEAP_YEAR, month, int(day or 1), hour, minute, second)
        return "yearless" if day else "dateless", _into_the_year(time)
    return None


def _into_the_year(time: datetime) -> float:
    return (time.replace(year=_LEAP_YEAR, microsecond=0) - datetime(_LEAP_YEAR, 1, 1)).total_seconds()


class Cited(Struct, frozen=True):
    location: Location
    note: str = ""


def short_host(host: str | None) -> str | None:
    """NCCL cuts a host name at its first dot, and launchers do not."""
    if host is None or not is_host(host):
        return None
    return host if not host.strip("0123456789.") else host.partition(".")[0]


def may_be_a_zone(seconds: float, slack: float = 0) -> bool:
    """Two times that differ by whole hours may be one moment: a scheduler prints local time, and a container UTC."""
    hours = round(seconds / 3600)
    return 1 <= abs(hours) <= 14 and abs(seconds - 3600 * hours) <= slack + 30


def printed_by_date(rows: pl.DataFrame) -> pl.DataFrame:
    """The rows that are a script's call of `date`, with its `time`."""
    rows = rows.filter(pl.col("quote").str.contains(rf"^[A-Za-z :=-]{{0,30}}{OF_DATE}\W*$")).sort("file", "line")
    printed = pl.col("quote").str.replace(f".*{OF_DATE}.*", "${1} ${2}").str.replace_all(" +", " ")
    times = rows.with_columns(time=printed.str.to_datetime("%b %d %H:%M:%S %Y", strict=False))
    return times.with_columns(if_possible(pl.col("time"))).drop_nulls("time")
