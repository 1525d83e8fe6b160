"""The events in a piece of a timeline. The file is often not valid JSON, so it is never loaded as JSON."""

import re
from dataclasses import dataclass

import polars as pl

_OPENING = re.compile(rb'\s*(?:\[\s*)?\{\s*"')
_HOROVOD = re.compile(rb'"NEGOTIATE_|"CYCLE_START"|"start_time_since_epoch_in_micros"')
_EPOCH = re.compile(rb'"start_time_since_epoch_in_micros"\s*:\s*([0-9]{1,18})\s*\}')
_OBJECT = r"\{[^{}\[]*(?:\{(?:[^{}]|\{[^{}]*\})*\}[^{}\[]*)?\}"
_STRAY_TEXT = re.compile(rb'(?m)^(?![ \t]*(?:[{}\]",]|\[\s*(?:$|\{)|\r?$))|\}[,\]]\[?[A-Za-z0-9]')
_FIELDS = 13


@dataclass(frozen=True)
class TimelineEvents:
    events: pl.DataFrame  # tensor, phase, name, ts, dtype, shape; metadata is phase M, with the tensor's name
    epoch_us: int | None
    is_cut: bool
    has_stray_text: bool


def is_timeline(head: bytes) -> bool:
    """Other programs write Chrome traces too; theirs have thread ids."""
    unnamed = b'"process_sort_index"' in head and b'"tid"' not in head
    return bool(_OPENING.match(head) and (_HOROVOD.search(head) or unnamed))


def is_foreign_trace(head: bytes) -> bool:
    return bool(_OPENING.match(head)) and b'"ph"' in head and b'"tid"' in head


def parse_events(data: bytes) -> TimelineEvents:
    whole = data[: data.rfind(b"}") + 1]
    rest = data[len(whole) :]
    events = _as_horovod_wrote_it(whole)
    stray = (events is None and bool(_STRAY_TEXT.search(data))) or bool(re.search(rb"^[^{]*[A-Za-z]", rest))
    epoch = _EPOCH.search(data, 0, 4096)
    return TimelineEvents(
        events if events is not None else _in_any_layout(whole),
        int(epoch[1]) if epoch else None,
        is_cut=b"{" in rest,
        has_stray_text=stray,
    )


def _as_horovod_wrote_it(data: bytes) -> pl.DataFrame | None:
    """Read as CSV, with `{` ending a row and `"` between fields. None unless every row is in a known form."""
    start = data.find(b"{")
    if start < 0 or data[:start].strip(b"[ \r\n"):
        return None
    try:
        rows = pl.read_csv(
            b'"' * (_FIELDS - 1) + data[start:],
            has_header=False,
            separator='"',
            quote_char=None,
            eol_char="{",
            schema={f"f{n}": pl.String for n in range(_FIELDS)},
            truncate_ragged_lines=True,
        ).slice(1)
    except pl.exceptions.PolarsError:
        return None
    f = [pl.col(f"f{n}") for n in range(_FIELDS)]

    def number(field: pl.Expr) -> pl.Expr:
        return field.str.strip_chars(":,}] \r\n").cast(pl.Int64, strict=False)

    is_event, is_end, is_meta = f[1] == "ph", f[3] == "E", f[7] == "M"
    next_has_type = f[1].shift(-1) == "dtype"
    parsed = rows.select(
        tensor=number(pl.when(is_end).then(f[8]).when(is_event).then(f[12]).when(is_meta).then(f[10])).cast(
            pl.Int32, strict=False
        ),
        phase=pl.when(is_event)
        .then(f[3])
        .when(is_meta & (f[3] == "process_name") & (f[1].shift(-1) == "name"))
        .then(f[7]),
        name=pl.when(~is_event).then(f[3].shift(-1)).when(~is_end).then(f[7]),
        ts=number(pl.when(is_end).then(f[6]).when(is_event).then(f[10])),
        dtype=pl.when(next_has_type).then(f[3].shift(-1)),
        shape=pl.when(next_has_type).then(f[7].shift(-1)),
        keys_fit=pl.when(is_event)
        .then(pl.when(is_end).then((f[5] == "ts") & (f[7] == "pid")).otherwise((f[5] == "name") & (f[9] == "ts")))
        .when(f[1] == "name")
        .then((is_meta & (f[9] == "pid")).fill_null(False) | (f[4].str.starts_with("}}") & (f[4].str.len_bytes() < 7)))
        .otherwise(f[1].is_in(["dtype", "sort_index", "start_time_since_epoch_in_micros"])),
    )
    phase = pl.col("phase")
    has_values = (pl.col("ts").is_not_null() | (phase == "M")) & (pl.col("tensor").is_not_null() | (phase == "i"))
    if not parsed.select((pl.col("keys_fit").fill_null(False) & (phase.is_null() | has_values)).all()).item():
        return None
    return parsed.drop("keys_fit").drop_nulls("phase")


def _in_any_layout(data: bytes) -> pl.DataFrame:
    """Any key order and spacing, damage between objects, and names with the quotes that Horovod does not escape."""
    objects = pl.Series("text", [data.decode("utf-8", "replace")]).str.extract_all(_OBJECT).explode()
    text = pl.col("text")

    def string(key: str) -> pl.Expr:
        return text.str.extract(rf'"{key}"\s*:\s*"([^"]*)"')

    def number(key: str) -> pl.Expr:
        return text.str.extract(rf'"{key}"\s*:\s*([0-9]+)').cast(pl.Int64, strict=False)

    phase = pl.col("phase")
    tensor_name = text.str.extract(r'"args"\s*:\s*\{\s*"name"\s*:\s*"(.*)"\s*\}')
    return (
        objects.to_frame()
        .with_columns(phase=string("ph"))
        .select(
            tensor=number("pid").cast(pl.Int32, strict=False),
            phase=phase,
            name=pl.when(phase == "M").then(tensor_name).when(phase != "E").then(string("name")),
            ts=number("ts"),
            dtype=string("dtype"),
            shape=string("shape"),
        )
        .filter(pl.when(phase == "M").then(pl.col("name").is_not_null()).otherwise(pl.col("ts").is_not_null()))
        .filter(phase.is_not_null() & (pl.col("tensor").is_not_null() | (phase == "i")))
    )
