"""HOROVOD_TIMELINE files: events from bytes, then spans and ready ticks from events."""

import re

import polars as pl
from msgspec import Struct

_OPENING = re.compile(rb'\s*(?:\[\s*)?\{\s*"')
_HOROVOD = re.compile(rb'"NEGOTIATE_|"CYCLE_START"|"start_time_since_epoch_in_micros"')


class PairedPiece(Struct, frozen=True):
    """What a piece leaves for the end of its file."""

    file: int
    leftovers: pl.DataFrame
    summary: pl.DataFrame


def is_timeline(head: bytes) -> bool:
    """Other programs write Chrome traces too; theirs have thread ids."""
    if not _OPENING.match(head):
        return False
    unnamed = b'"process_sort_index"' in head and b'"tid"' not in head
    return bool(_HOROVOD.search(head) or unnamed)


def is_foreign_trace(head: bytes) -> bool:
    return bool(_OPENING.match(head)) and b'"ph"' in head and b'"tid"' in head
