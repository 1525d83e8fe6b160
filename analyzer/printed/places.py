"""A place in the input, and what can be said about the order of two."""

import re
from collections.abc import Mapping
from datetime import datetime
from functools import cached_property
from typing import Any, Literal

import polars as pl
from msgspec import Struct

from stallscope.analyzer.commands import is_host

# Two hosts' clocks may differ by this much, and two files may be from two hosts.
CLOCK_SKEW_SECONDS = 2
UNSET_CLOCK_SECONDS = 90  # and by this much where no time service runs
NO_FILE = -1  # for what the user said, which has no line to cite

Scale = Literal["local", "utc", "yearless", "dateless"]
_EPOCH = datetime(1970, 1, 1)
_WITHOUT_YEAR = re.compile(r" ?\[?(?:[IWEF](0?[1-9]|1[0-2])([0-3][0-9]) )?([0-2][0-9]):([0-5][0-9]):([0-5][0-9])")
HAS_A_STAMP = pl.col("time").is_not_null() | pl.col("quote").str.contains(f"^{_WITHOUT_YEAR.pattern}")
_DAYS_BEFORE_MONTH = (0, 31, 59, 90, 120, 151, 181, 212, 243, 273, 304, 334)


class Place(Struct, frozen=True, dict=True):
    file: int
    line: int | None
    quote: str
    time: datetime | None = None
    is_utc: bool = False  # otherwise local time, in an unknown zone
    seconds: float | None = None  # into a timeline

    @classmethod
    def of(cls, row: Mapping[str, Any]) -> "Place":
        """Of a row from any table that quotes its line."""
        return cls(row["file"], row["line"], row["quote"], row.get("time"), bool(row.get("utc")))

    def is_before(self, other: "Place") -> bool:
        """False also where the input cannot tell."""
        if self.file == other.file and self.line is not None and other.line is not None:
            return self.line < other.line
        return (self.seconds_until(other) or 0) > CLOCK_SKEW_SECONDS

    @cached_property
    def stamp(self) -> tuple[Scale, float] | None:
        """Seconds on a scale. Only times on one scale can be compared."""
        if self.time:
            return "utc" if self.is_utc else "local", (self.time - _EPOCH).total_seconds()
        if not (found := _WITHOUT_YEAR.match(self.quote)):
            return None
        month, *rest = (int(number or 0) for number in found.groups())
        return "yearless" if month else "dateless", _into_the_year(month, *rest)

    def seconds_until(self, other: "Place") -> float | None:
        if self.stamp is None or other.stamp is None:
            return None
        if self.stamp[0] == other.stamp[0]:
            return other.stamp[1] - self.stamp[1]
        if {self.stamp[0], other.stamp[0]} != {"local", "yearless"}:
            return None
        since, until = (
            _into_the_year(*place.time.timetuple()[1:6]) if place.time else seconds
            for place, seconds in ((self, self.stamp[1]), (other, other.stamp[1]))
        )
        return until - since


def _into_the_year(month: int, day: int, hour: int, minute: int, second: int) -> float:
    days = _DAYS_BEFORE_MONTH[month - 1] + day if month else 0
    return ((days * 24 + hour) * 60 + minute) * 60 + second


class Cited(Struct, frozen=True):
    place: Place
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
