"""Pair begin and end events into spans, and give each ready tick its negotiation.

A piece pairs what it can. Its leftovers, put behind those of the pieces before it, pair in the same way.
"""

import numpy as np
import polars as pl

from stallscope.parsers import schema
from stallscope.parsers.formats.timeline import PairedPiece
from stallscope.parsers.formats.timeline.events import TimelineEvents
from stallscope.parsers.lines.repeats import detached
from stallscope.parsers.schema import Tables


def pair_piece(file: int, parsed: TimelineEvents, keep_events: bool) -> tuple[Tables, PairedPiece]:
    phase = pl.col("phase")
    events = parsed.events.with_columns(file=pl.lit(file, pl.UInt32))
    tables, leftovers = pair(events)
    tables["tensors"] = schema.conform("tensors", events.filter(phase == "M"))
    tables["cycles"] = schema.conform("cycles", events.filter(phase == "i"))
    if keep_events:
        tables["timeline_events"] = schema.conform("timeline_events", events)
    if parsed.is_cut:
        tables["problems"] = schema.problem(
            file, "the timeline is cut off in the middle of an event, which was left out"
        )
    summary = events.select(
        file=pl.lit(file),
        events=(phase != "M").sum(),
        last_ts=pl.col("ts").max(),
        epoch_us=pl.lit(parsed.epoch_us),
    )
    return tables, PairedPiece(file, detached(leftovers), schema.conform("timelines", summary))


def pair(events: pl.DataFrame) -> tuple[Tables, pl.DataFrame]:
    """Closed spans and their ticks, and the events that need another piece to be understood."""
    tensor, ts, phase = events["tensor"].fill_null(0).to_numpy(), events["ts"], events["phase"]
    is_begin, is_end, is_tick = ((phase == letter).to_numpy() for letter in "BEX")
    order = _stable_order(tensor)
    order = order[(is_begin | is_end | is_tick)[order]]
    is_edge = ~is_tick[order]
    edges = order[is_edge]
    # Begins and ends of one tensor alternate at each depth, wherever the count starts.
    depth = np.cumsum(np.where(is_begin[edges], 1, -1)) + is_end[edges]
    by_depth = _stable_order(depth)
    one, other = edges[by_depth[:-1]], edges[by_depth[1:]]
    closes = is_begin[one] & is_end[other] & (tensor[one] == tensor[other]) & (np.diff(depth[by_depth]) == 0)
    begins, ends = one[closes], other[closes]
    spans = events.select("file", "tensor", "name", begin="ts")[begins]
    spans = spans.hstack(events.select("dtype", "shape", end="ts")[ends])

    ticks, last_edge = order[~is_edge], np.append(-1, edges)[np.cumsum(is_edge)[~is_edge]]
    has_edge = (last_edge >= 0) & (tensor[last_edge] == tensor[ticks])
    is_placed = has_edge & is_begin[last_edge]
    placed = events.select("file", "tensor", "ts", rank="name")[ticks[is_placed]]
    placed = placed.with_columns(begin=ts[last_edge[is_placed]])

    is_left = is_begin | is_end
    is_left[begins], is_left[ends], is_left[ticks[~has_edge]] = False, False, True
    tables = {"spans": schema.conform("spans", spans), "ticks": schema.conform("ticks", placed).drop_nulls("rank")}
    return tables, events.filter(pl.Series(is_left))


def _stable_order(values: np.ndarray) -> np.ndarray:
    """numpy has a radix sort for 16 bits."""
    is_narrow = len(values) and np.abs(values).max() < 1 << 15
    return np.argsort(values.astype(np.int16) if is_narrow else values, kind="stable")


def finish(pieces: list[PairedPiece]) -> Tables:
    """What only the whole file shows: spans across pieces, spans that never end, and the totals."""
    tables, leftovers = pair(pl.concat(piece.leftovers for piece in pieces))
    still_open = schema.conform("spans", leftovers.filter(pl.col("phase") == "B").with_columns(begin="ts"))
    totals = pl.concat(piece.summary for piece in pieces).select(
        pl.col("file").first(), pl.col("events").sum(), pl.col("last_ts", "epoch_us").max()
    )
    if not totals["events"].item():
        tables["problems"] = schema.problem(totals["file"].item(), "the timeline holds no event that can be read")
    return tables | {"spans": pl.concat([tables["spans"], still_open]), "timelines": totals}
