"""A window of a timeline's spans: each span if there are few, and otherwise how much of the time is negotiation."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, replace

import polars as pl

from stallscope.analyzer.records.timeline_end import name_of
from stallscope.analyzer.runs.store import Run
from stallscope.analyzer.timing.figures import phase_of

_MOST_TENSORS = 32
_MOST_SPANS = 2500
_COLUMNS = 240
_MOST_STEPS = 16


@dataclass(frozen=True)
class Span:
    row: int
    name: str
    phase: str  # or `open`, if it never ended
    begin: float
    end: float
    step: int | None = None


@dataclass(frozen=True)
class SpanWindow:
    """Times are seconds into the timeline."""

    begin: float
    end: float
    tensors: tuple[str, ...]  # one for each row: those that were negotiated longest
    tensor_count: int
    span_count: int  # in these rows
    spans: tuple[Span, ...] = ()
    ticks: tuple[tuple[int, float], ...] = ()  # the row and time at which the chosen rank was ready
    shares: tuple[tuple[float, ...], ...] = ()  # in place of spans: by row, then by equal slices of the window
    steps: tuple[tuple[int, float], ...] = ()  # the number and beginning of each step, or of every so many
    hides_ticks: bool = False  # those of a process set


def span_window(
    run: Run,
    file: int,
    begin: float,
    end: float,
    tensor: str = "",
    rank: int | None = None,
    *,
    step_ends: Sequence[float] = (),
    of_process_sets: Sequence[int] = (),
) -> SpanWindow:
    """`tensor` is a part of the names to show. A process set numbers its ranks from 0, so its ticks are left out."""
    own, first, last = pl.col("file") == file, round(begin * 1e6), max(round(end * 1e6), round(begin * 1e6) + 1)
    names = dict(run.table("tensors").filter(own).select("tensor", "name").iter_rows())
    last_ts = run.table("timelines").filter(own)["last_ts"][0] or 0
    spans = (
        run.scan("spans")
        .filter(own, pl.col("begin") <= last, pl.col("end").fill_null(last_ts) >= first)
        .select("tensor", "name", "begin", pl.col("end").fill_null(last_ts), is_open=pl.col("end").is_null())
    )
    if tensor:
        spans = spans.filter(pl.col("tensor").is_in([n for n, name in names.items() if tensor.lower() in name.lower()]))
    is_negotiation = pl.col("name").str.starts_with("NEGOTIATE_")
    length = pl.col("end").clip(first, last) - pl.col("begin").clip(first, last)
    totals = spans.group_by("tensor").agg(pl.len(), waited=(length * is_negotiation).sum()).collect(engine="streaming")
    chosen = totals.sort("waited", "tensor", descending=[True, False]).head(_MOST_TENSORS).sort("tensor")
    rows = {number: row for row, number in enumerate(chosen["tensor"])}
    labels, count = tuple(name_of(number, names) for number in rows), int(chosen["len"].sum())
    is_chosen = pl.col("tensor").is_in(list(rows))
    spans = spans.filter(is_chosen)
    window = SpanWindow(begin, end, labels, totals.height, count, steps=_steps(step_ends, begin, end))
    if count > _MOST_SPANS:
        shares = _shares(spans.filter(is_negotiation), rows, first, last)
        return replace(window, shares=shares)
    bars = tuple(
        Span(
            rows[number],
            name or "",
            "open" if is_open else phase_of(name or "") or "other",
            since / 1e6,
            until / 1e6,
            bisect_left(step_ends, until / 1e6) if step_ends else None,
        )
        for number, name, since, until, is_open in spans.sort("begin", "tensor").collect().iter_rows()
    )
    if rank is None:
        return replace(window, spans=bars)
    of_the_job = rows.keys() - set(of_process_sets)
    is_wanted = pl.col("tensor").is_in(list(of_the_job)) & (pl.col("rank") == rank)
    ready = run.scan("ticks").filter(own, is_wanted, pl.col("ts").is_between(first, last))
    ticks = tuple((rows[n], ts / 1e6) for n, ts in ready.select("tensor", "ts").head(_MOST_SPANS).collect().rows())
    return replace(window, spans=bars, ticks=ticks, hides_ticks=len(of_the_job) < len(rows))


def _steps(ends: Sequence[float], begin: float, end: float) -> tuple[tuple[int, float], ...]:
    """Numbered as on the Steps page. The first may have begun before the window."""
    first, last = bisect_left(ends, begin), bisect_left(ends, end)
    stride = (last - first) // _MOST_STEPS + 1
    numbers = range(-(-first // stride) * stride, last + 1, stride) if ends else ()
    return tuple((number, max(begin, ends[number - 1]) if number else begin) for number in numbers)


def _shares(negotiations: pl.LazyFrame, rows: dict[int, int], first: int, last: int) -> tuple[tuple[float, ...], ...]:
    begin, end, column = pl.col("begin"), pl.col("end"), pl.col("column")
    covered = (
        negotiations.select("tensor", (pl.col("begin", "end").clip(first, last) - first) * _COLUMNS / (last - first))
        .filter(end > begin)
        .with_columns(column=pl.int_ranges(begin.floor().cast(pl.Int32), end.ceil().cast(pl.Int32)))
        .explode("column")
        .group_by("tensor", "column")
        .agg((pl.min_horizontal(end, column + 1) - pl.max_horizontal(begin, column)).sum().clip(0, 1).round(2))
    )
    shares = {(number, at): share for number, at, share in covered.collect().iter_rows()}
    return tuple(tuple(shares.get((number, at), 0.0) for at in range(_COLUMNS)) for number in rows)
