"""A place in the input, and what can be said about the order of two."""

import re
from dataclasses import dataclass
from datetime import datetime, timedelta

# Two files' clocks may differ by this much.
_CLOCK_SLACK = timedelta(seconds=2)


@dataclass(frozen=True)
class Place:
    file: int
    line: int | None
    quote: str
    time: datetime | None = None
    seconds: float | None = None  # into a timeline

    def is_before(self, other: "Place") -> bool:
        """False also where the input cannot tell."""
        if self.file == other.file and self.line is not None and other.line is not None:
            return self.line < other.line
        return self.time is not None and other.time is not None and self.time + _CLOCK_SLACK < other.time

    def seconds_until(self, other: "Place") -> float | None:
        return (other.time - self.time).total_seconds() if self.time and other.time else None


def short_host(host: str | None) -> str | None:
    """NCCL cuts a host name at its first dot, and launchers do not."""
    return host if host is None or re.fullmatch(r"[0-9.]+", host) else host.partition(".")[0]
