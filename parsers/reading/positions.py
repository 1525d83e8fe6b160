"""How far the sieve has come in a log."""

from msgspec import Struct


class Position(Struct, frozen=True):
    offset: int = 0
    line: int = 1
    follows_progress: bool = False
