"""What a writer prints without end, with other numbers each time. Only rows that a diagnosis would pass over go."""

from collections.abc import Sequence

import polars as pl

from stallscope.parsers.formats import nccl, stall_warnings
from stallscope.parsers.formats.messages import SAME_MESSAGE, MessagePattern, parse_events
from stallscope.parsers.formats.pytorch import watchdog
from stallscope.parsers.lines import identical_repeats, patterns, stamps

_FEWEST_ROWS = 4096  # of one writer
_TEXT = pl.col("text")
_PRINTER = (pl.col("file", "rank"), pl.col("prefix").str.replace_all(patterns.ANY_TIME, ""))
_FILLS_ANOTHER_TABLE = _TEXT.str.contains("|".join([*nccl.LITERALS, *watchdog.LITERALS]))


def thinned(notable: pl.DataFrame, messages: Sequence[MessagePattern], has_neighbours: pl.Expr) -> pl.DataFrame:
    """A record that `has_neighbours` gets its meaning from them, and never goes on its own."""
    if notable.height <= _FEWEST_ROWS:
        return notable
    rows = notable.with_row_index().filter(pl.len().over(pl.struct("file", "rank").hash()) > _FEWEST_ROWS)
    if rows.is_empty():
        return notable
    singles = rows.filter(~has_neighbours & ~_FILLS_ANOTHER_TABLE)
    keys = pl.repeat(None, notable.height, dtype=pl.UInt64, eager=True)
    if singles.height > _FEWEST_ROWS:
        keys.scatter(*_keys_of_messages(singles, messages))
    left_out = pl.concat([_further_channels(rows), stall_warnings.repeated_rows(rows)])
    is_kept = pl.repeat(True, notable.height, eager=True).scatter(left_out, False)
    return identical_repeats.without_middles(notable.filter(is_kept), keys.filter(is_kept))


def _keys_of_messages(rows: pl.DataFrame, messages: Sequence[MessagePattern]) -> tuple[pl.Series, pl.Series]:
    """The `index` of each known message, and a key that it shares with those that count as its repeats."""
    printer = pl.struct(*_PRINTER, tag=_TEXT.str.extract(f"^(?:{patterns.TORCH_TAG})", 0)).hash()
    rows = rows.select("index", "file", "rank", "prefix", "text", "raised_at", printer=printer, quote="text")
    events = parse_events(stamps.with_process(rows).with_row_index("line"), messages)
    own = rows["index", "printer"][events["line"]]
    return own["index"], events.select(pl.struct(*SAME_MESSAGE, "raised", own["printer"]).hash()).to_series()


def _further_channels(rows: pl.DataFrame) -> pl.Series:
    """NCCL reports a connection once for each channel of each communicator."""
    links = rows.filter(_TEXT.str.contains(nccl.CONNECTION))
    key = pl.struct(*_PRINTER, _TEXT.str.replace(nccl.THREAD_AND_CHANNEL, "")).hash()
    return links.filter(identical_repeats.is_in_the_middle(key, 1))["index"]
