"""A place in the input, and what can be said about the order of two."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any

# Two hosts' clocks may differ by this much, and two files may be from two hosts.
CLOCK_SKEW_SECONDS = 2
NO_FILE = -1  # for what the user said, which has no line to cite


@dataclass(frozen=True)
class Place:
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

    def seconds_until(self, other: "Place") -> float | None:
        if self.time is None or other.time is None or self.is_utc != other.is_utc:
            return None
        return (other.time - self.time).total_seconds()


def short_host(host: str | None) -> str | None:
    """NCCL cuts a host name at its first dot, and launchers do not."""
    return host if host is None or not host.strip("0123456789.") else host.partition(".")[0]
