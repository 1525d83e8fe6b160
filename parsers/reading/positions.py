"""How far the sieve has come in a log."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Position:
    offset: int = 0
    line: int = 1
    follows_progress: bool = False
