"""Pair begin and end events into spans, and give each ready tick its negotiation.

A piece pairs what it can. Its leftovers, put behind those of the pieces before it, pair in the same way.
"""

from dataclasses import dataclass

import polars as pl

from stallscope.parsers import schema
from stallscope.parsers.schema import Tables
from stallscope.parsers.timeline.events import TimelineEvents


@dataclass(frozen=True)
class PairedPiece:
    tables: Tables
    leftovers: pl.DataFrame
    summary: pl.DataFrame


def pair_piece(file: int, parsed: TimelineEvents, keep_events: bool) -> PairedPiece:
    phase = pl.col("phase")
    events = parsed.events.with_columns(file=pl.lit(file, pl.UInt32))
    tables, leftovers = pair(events.filter(phase.is_in(["B", "E", "X"])))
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
    return PairedPiece(tables, leftovers, schema.conform("timelines", summary))


def pair(events: pl.DataFrame) -> tuple[Tables, pl.DataFrame]:
    """Closed spans and their ticks, and the events that need another piece to be understood."""
    phase, tensor = pl.col("phase"), pl.col("tensor")
    events = events.sort("tensor", maintain_order=True).with_row_index("order")
    is_edge = phase != "X"
    edges = events.filter(is_edge)
    # Begins and ends of one tensor alternate at each depth, wherever the count starts.
    depth = pl.when(phase == "B").then(1).otherwise(-1).cum_sum() + (phase == "E").cast(pl.Int32)
    edges = edges.with_columns(depth=depth).sort("tensor", "depth", maintain_order=True)
    closes = (phase == "B") & (phase.shift(-1) == "E") & (tensor == tensor.shift(-1)) & (pl.col("depth").diff(-1) == 0)
    edges = edges.with_columns(closes=closes.fill_null(False))
    spans = edges.with_columns(pl.col("dtype", "shape").shift(-1), begin="ts", end=pl.col("ts").shift(-1)).filter(
        "closes"
    )
    unpaired = edges.filter(~pl.col("closes") & ~pl.col("closes").shift(1, fill_value=False))

    def of_last_edge(column: str) -> pl.Expr:
        return pl.when(is_edge).then(column).forward_fill()

    ticks = events.with_columns(
        begin=of_last_edge("ts"), owner=of_last_edge("tensor"), edge=of_last_edge("phase")
    ).filter(~is_edge)
    same_tensor = (pl.col("owner") == tensor).fill_null(False)
    placed = ticks.filter(same_tensor & (pl.col("edge") == "B")).with_columns(rank="name")
    columns = events.columns
    leftovers = pl.concat([unpaired.select(columns), ticks.filter(~same_tensor).select(columns)]).sort("order")
    tables = {"spans": schema.conform("spans", spans), "ticks": schema.conform("ticks", placed).drop_nulls("rank")}
    return tables, leftovers.drop("order")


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
