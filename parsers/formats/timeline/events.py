"""The events in a piece of a timeline. The file is often not valid JSON, so it is never loaded as JSON."""

import re
from dataclasses import dataclass

import numpy as np
import polars as pl

from stallscope.parsers.intake.pieces import is_utf8
from stallscope.parsers.lines.bulk.buffer import LONGEST_RANGE, Buffer, Ranges
from stallscope.parsers.lines.bulk.memo import Found, Memo

_EPOCH = re.compile(rb'"start_time_since_epoch_in_micros"\s*:\s*([0-9]{1,18})\s*\}')
_OBJECT = r"\{[^{}\[]*(?:\{(?:[^{}]|\{[^{}]*\})*\}[^{}\[]*)?\}"
_STRAY_TEXT = re.compile(rb'(?m)^(?![ \t]*(?:[{}\]",]|\[\s*(?:$|\{)|\r?$))|\}[,\]]\[?[A-Za-z0-9]')
# An object up to its end, or up to the `{` of its arguments.
_PAIR = r'"[a-z_]+"\s*:\s*(?:-?[0-9]+|"[^"{}]*")'
_CLOSING = r'\s*(?:\}\s*){1,2}[,\]]?\s*$|\s*,\s*"args"\s*:\s*$'
_BEFORE_TS = rf"^\s*(?:{_PAIR}\s*,\s*)*$"
_AFTER_TS = rf"^(?:\s*,\s*{_PAIR})*(?:{_CLOSING})"
_TS = b'"ts":'
_WHOLE = rf"^\s*{_PAIR}(?:\s*,\s*{_PAIR})*(?:{_CLOSING})"
_PHASES = pl.Enum(["B", "E", "X", "i", "M"])


@dataclass(frozen=True)
class TimelineEvents:
    events: pl.DataFrame  # tensor, phase, name, ts, dtype, shape; metadata is phase M, with the tensor's name
    epoch_us: int | None
    is_cut: bool
    has_stray_text: bool


def parse_events(data: bytes) -> TimelineEvents:
    end = data.rfind(b"}") + 1
    events, rest = _as_horovod_wrote_it(data, end), data[end:]
    stray = (events is None and bool(_STRAY_TEXT.search(data))) or bool(re.search(rb"^[^{]*[A-Za-z]", rest))
    epoch = _EPOCH.search(data, 0, 4096)
    return TimelineEvents(
        events if events is not None else _in_any_layout(data[:end]),
        int(epoch[1]) if epoch else None,
        is_cut=b"{" in rest,
        has_stray_text=stray,
    )


def _as_horovod_wrote_it(data: bytes, end: int) -> pl.DataFrame | None:
    """Split at every `{`, and then around the time: both halves repeat. None unless every row is in a known form."""
    start = data.find(b"{", 0, end)
    if start < 0 or data[:start].strip(b"[ \r\n") or not is_utf8(data):
        return None
    buffer = Buffer(data)
    braces = buffer.positions(ord("{"))
    braces = braces[braces < end]
    rows = Ranges(braces + 1, np.append(braces[1:], end))
    if rows.lengths.max() > LONGEST_RANGE:
        return None
    timed, at = buffer.first_in_each(rows, _TS, b"s")
    timed, at = timed[at < end], at[at < end]
    number = at + len(_TS) + (buffer.at(at + len(_TS)) == ord(" "))
    ts, after = buffer.numbers(number, 10, 18)
    cuts = rows.stops.copy()
    cuts[timed] = at
    first, second = _HALVES.of(buffer, Ranges(rows.starts, cuts)), _HALVES.of(buffer, Ranges(after, rows.stops[timed]))
    is_known = first.array("stands_alone")
    is_known[timed] = first.array("leads_to_ts")[timed] & second.array("follows_ts") & (after > number)
    if not is_known.all():
        return None

    # An object's arguments are the next row.
    following = Found(first.known, np.append(first.rows[1:], 0))
    events = pl.DataFrame(
        [
            *second.columns("tensor"),
            *first.columns("phase", "name", where=timed),
            pl.Series("ts", ts),
            *following.columns("dtype", "shape", where=timed),
        ]
    )
    if (events["tensor"].is_null() & (events["phase"] != "i")).any():
        return None
    naming = np.flatnonzero(first.array("names_a_tensor"))
    if not len(naming):
        return events
    names = first.columns("tensor", "phase", where=naming).hstack(following.columns("name", where=naming))
    together = pl.concat([events, names], how="diagonal")[np.argsort(np.append(timed, naming), kind="stable")]
    return together.filter((pl.col("phase") != "M") | pl.col("name").is_not_null())


def _string(key: str) -> pl.Expr:
    return pl.col("text").str.extract(rf'"{key}"\s*:\s*"([^"]*)"')


def _number(key: str) -> pl.Expr:
    return pl.col("text").str.extract(rf'"{key}"\s*:\s*"?([0-9]+)').cast(pl.Int64, strict=False)


_FIELDS = {
    "tensor": _number("pid").cast(pl.Int32, strict=False),
    "phase": _string("ph").cast(_PHASES, strict=False),
    **{key: _string(key) for key in ("name", "dtype", "shape")},
}


def _parse_halves(halves: pl.DataFrame) -> pl.DataFrame:
    text, phase = pl.col("text"), pl.col("phase")
    is_metadata = (phase == "M").fill_null(False)
    return halves.with_columns(**_FIELDS).select(
        *_FIELDS,
        leads_to_ts=text.str.contains(_BEFORE_TS)
        & ((phase == "E") | pl.col("name").is_not_null()).fill_null(False)
        & (phase != "M").fill_null(False),
        follows_ts=text.str.contains(_AFTER_TS),
        stands_alone=text.str.contains(_WHOLE) & (is_metadata | phase.is_null()),
        names_a_tensor=is_metadata & pl.col("name").eq_missing("process_name") & pl.col("tensor").is_not_null(),
    )


_HALVES = Memo(_parse_halves)


def _in_any_layout(data: bytes) -> pl.DataFrame:
    """Any key order and spacing, damage between objects, and names with the quotes that Horovod does not escape."""
    objects = pl.Series("text", [data.decode("utf-8", "replace")]).str.extract_all(_OBJECT).explode()
    phase, name = pl.col("phase"), pl.col("name")
    tensor_name = pl.col("text").str.extract(r'"args"\s*:\s*\{\s*"name"\s*:\s*"(.*)"\s*\}')
    return (
        objects.to_frame()
        .with_columns(**_FIELDS, ts=_number("ts"))
        .with_columns(name=pl.when(phase == "M").then(tensor_name).when(phase != "E").then(name.fill_null("")))
        .select("tensor", "phase", "name", "ts", "dtype", "shape")
        .filter(pl.when(phase == "M").then(name.is_not_null()).otherwise(pl.col("ts").is_not_null()))
        .filter(phase.is_not_null() & (pl.col("tensor").is_not_null() | (phase == "i")))
    )
