"""Pair begin and end events into spans, and give each ready tick its negotiation.

A piece pairs what it can. Its leftovers, put behind those of the pieces before it, pair in the same way.
"""

import numpy as np
import polars as pl

from stallscope.parsers import schema
from stallscope.parsers.formats.timeline import PairedPiece
from stallscope.parsers.formats.timeline.cutting import Numbers
from stallscope.parsers.formats.timeline.events import Events, TimelineEvents
from stallscope.parsers.schema import Tables

_BEGIN, _END, _TICK, _CYCLE = range(4)  # the phases, as their Enum numbers them


def pair_piece(file: int, parsed: TimelineEvents, keep_events: bool) -> tuple[Tables, PairedPiece]:
    events = parsed.events
    tables, leftovers = _pair(file, events)
    tables["tensors"] = _table("tensors", file, parsed.tensors)
    if keep_events:
        rows = events.rows(slice(None)).with_row_index("after").cast({"phase": pl.String})
        both = pl.concat([parsed.tensors.with_columns(phase=pl.lit("M")), rows], how="diagonal_relaxed")
        in_order = both.sort("after", maintain_order=True) if parsed.tensors.height else both
        tables["timeline_events"] = _table("timeline_events", file, in_order)
    if parsed.is_cut:
        tables["problems"] = schema.problem(
            file, "the timeline is cut off in the middle of an event, which was left out"
        )
    last_ts = int(events.ts.max()) if len(events.ts) else None
    summary = {"file": file, "events": len(events.ts), "last_ts": last_ts, "epoch_us": parsed.epoch_us}
    return tables, PairedPiece(file, leftovers, schema.from_rows("timelines", [summary]))


def _table(name: str, file: int, rows: pl.DataFrame) -> pl.DataFrame:
    return schema.conform(name, rows.with_columns(file=file))


def _pair(file: int, events: Events) -> tuple[Tables, pl.DataFrame]:
    """Closed spans, their ticks and the cycles, and the events that need another piece to be understood."""
    ts, tensor, texts = events.ts, events.tensor.astype(np.int32), events.texts
    order = _stable_order(tensor)
    phases = texts["phase"].to_physical().to_numpy().take(events.what).take(order)
    is_edge = phases <= _END
    edge_at, tick_at = np.flatnonzero(is_edge), np.flatnonzero(phases == _TICK)
    edges, is_end = order.take(edge_at), phases.take(edge_at) == _END
    begins, ends = (edges.take(each) for each in _matched(tensor.take(edges), is_end))
    spans = pl.DataFrame({"tensor": tensor.take(begins), "begin": ts.take(begins), "end": ts.take(ends)})
    names, outputs = texts["name"].gather(events.what.take(begins)), texts["dtype", "shape"][events.output.take(ends)]
    spans = spans.hstack([names, *outputs])

    # A tick belongs to the edge before it. Those before the first have a stand-in, of no tensor.
    ticks, edge = order.take(tick_at), np.cumsum(is_edge, dtype=np.int32).take(tick_at).astype(np.int64)
    has_edge = np.append(-2, tensor.take(edges)).take(edge) == tensor.take(ticks)
    ranks = texts["name"].cast(pl.Int32, strict=False).fill_null(-1).to_numpy().take(events.what.take(ticks))
    begin = np.append(0, ts.take(edges)).take(edge)
    placed = pl.DataFrame({"tensor": tensor.take(ticks), "begin": begin, "rank": ranks, "ts": ts.take(ticks)})
    is_placed = has_edge & np.append(False, ~is_end).take(edge) & (ranks >= 0)

    is_left = np.zeros(len(ts), bool)
    is_left[edges], is_left[begins], is_left[ends], is_left[ticks[~has_edge]] = True, False, False, True
    tables = {
        "spans": _table("spans", file, spans),
        "ticks": _table("ticks", file, placed.filter(pl.Series(is_placed))),
        "cycles": _table("cycles", file, pl.DataFrame({"ts": ts.take(np.sort(order[phases == _CYCLE]))})),
    }
    # Copy the strings: as views they could keep a whole piece in memory.
    return tables, events.rows(np.flatnonzero(is_left)).with_columns(pl.col(pl.String) + "")


def _matched(tensor: np.ndarray, is_end: np.ndarray) -> tuple[Numbers, Numbers]:
    """Of edges in order of tensor and time. Begins and ends alternate at each depth, wherever the count starts."""
    depth = np.cumsum(1 - 2 * is_end.view(np.int8), dtype=np.int32) + is_end
    order = _stable_order(depth)
    tensor, is_end, depth = tensor.take(order), is_end.take(order), depth.take(order)
    closed = np.flatnonzero(~is_end[:-1] & is_end[1:] & (tensor[:-1] == tensor[1:]) & (depth[:-1] == depth[1:]))
    return order.take(closed), order.take(closed + 1)


def _stable_order(values: np.ndarray) -> Numbers:
    """numpy has a radix sort for 16 bits, which takes a pass for each byte."""
    values = values - values.min(initial=0).astype(np.int64) if values.min(initial=0) else values
    return np.argsort(values.astype(np.min_scalar_type(values.max(initial=0))), kind="stable")


def finish(pieces: list[PairedPiece]) -> Tables:
    """What only the whole file shows: spans across pieces, spans that never end, and the totals."""
    file = pieces[0].file
    tables, leftovers = _pair(file, Events.of(pl.concat(piece.leftovers for piece in pieces)))
    still_open = _table("spans", file, leftovers.filter(pl.col("phase") == "B").with_columns(begin="ts"))
    totals = pl.concat(piece.summary for piece in pieces).select(
        pl.col("file").first(), pl.col("events").sum(), pl.col("last_ts", "epoch_us").max()
    )
    if not totals["events"].item():
        tables["problems"] = schema.problem(file, "the timeline holds no event that can be read")
    return tables | {"spans": pl.concat([tables["spans"], still_open]), "timelines": totals}
