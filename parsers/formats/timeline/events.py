"""The events in a piece of a timeline. The file is often not valid JSON, so it is never loaded as JSON."""

import re

import numpy as np
import polars as pl
from msgspec import Struct

from stallscope.parsers.formats.timeline import cutting
from stallscope.parsers.formats.timeline.cutting import NO_TENSOR, Numbers

_EPOCH = re.compile(rb'"start_time_since_epoch_in_micros"\s*:\s*([0-9]{1,18})\s*\}')
_OBJECT = r"\{[^{}\[]*(?:\{(?:[^{}]|\{[^{}]*\})*\}[^{}\[]*)?\}"
_STRAY_TEXT = re.compile(rb'(?m)^(?![ \t]*(?:[{}\]",]|\[\s*(?:$|\{)|\r?$))|\}[,\]]\[?[A-Za-z0-9]')
# A gap has the rest of one event, whole objects of metadata, and the beginning of the next event.
_PAIR = r'"[a-z_]+" ?: ?(?:-?[0-9]+|"[^"{}]*")'
_COMMA = r"[ \t\r\n]*,[ \t\r\n]*"
_BLANK = r"[ \t\r\n]*"
_REST = rf'(?:{_COMMA}{_PAIR})*(?:{_COMMA}"args" ?: ?\{{{_BLANK}{_PAIR}(?:{_COMMA}{_PAIR})*{_BLANK}\}})?{_BLANK}\}}'
_GAP = (
    rf"^(?P<rest>{_REST})(?P<metadata>(?:{_COMMA}\{{{_BLANK}{_PAIR}{_REST})*)"
    rf"{_COMMA}(?P<beginning>\{{{_BLANK}(?:{_PAIR}{_COMMA})*)$"
)
_NO_REST, _NO_BEGINNING = b"},", b',{"ph": "E", '
_PHASES = pl.Enum(["B", "E", "X", "i", "M"])
_TEXTS = ("phase", "name", "dtype", "shape")


class Events(Struct, frozen=True):
    """The strings repeat, so each event has only their rows in `texts`."""

    ts: Numbers
    tensor: Numbers
    texts: pl.DataFrame
    what: Numbers  # the row of its `phase` and `name`
    output: Numbers  # the row of its `dtype` and `shape`

    @classmethod
    def of(cls, rows: pl.DataFrame) -> "Events":
        own, tensor = np.arange(rows.height), rows["tensor"].fill_null(NO_TENSOR).cast(pl.Int64)
        return cls(rows["ts"].to_numpy(), tensor.to_numpy(), rows.select(_TEXTS), own, own)

    def rows(self, which: Numbers | slice) -> pl.DataFrame:
        tensor = pl.Series("tensor", self.tensor[which], pl.Int32).replace(NO_TENSOR, None)
        named, output = self.texts["phase", "name"][self.what[which]], self.texts["dtype", "shape"][self.output[which]]
        return pl.DataFrame([tensor, pl.Series("ts", self.ts[which]), *named, *output])


class TimelineEvents(Struct, frozen=True):
    events: Events
    tensors: pl.DataFrame  # `tensor`, `name`, and `after` how many events it was named
    epoch_us: int | None
    is_cut: bool
    has_stray_text: bool


def parse_events(data: bytes) -> TimelineEvents:
    end = data.rfind(b"}") + 1
    found, rest = _as_horovod_wrote_it(data, end), data[end:]
    stray = (found is None and bool(_STRAY_TEXT.search(data))) or bool(re.search(rb"^[^{]*[A-Za-z]", rest))
    epoch = _EPOCH.search(data, 0, 4096)
    return TimelineEvents(
        *(found or _in_any_layout(data[:end])),
        int(epoch[1]) if epoch else None,
        is_cut=b"{" in rest,
        has_stray_text=stray,
    )


def _as_horovod_wrote_it(data: bytes, end: int) -> tuple[Events, pl.DataFrame] | None:
    """None unless every gap is in a known form."""
    if not (cut := cutting.cut(data, end)):
        return None
    first, last, *others = cut.gaps
    gaps = [_NO_REST + first.lstrip(b"[ \r\n"), last + _NO_BEGINNING, *others]
    parts = pl.Series([gap.decode("utf-8", "replace") for gap in gaps]).str.extract_groups(_GAP).struct.unnest()
    beginning, rest = pl.col("beginning"), pl.col("rest")
    texts = parts.select(_phase(beginning), _string(beginning, "name"), _string(rest, "dtype"), _string(rest, "shape"))
    is_event = texts["phase"].is_in(["B", "X", "i"]) & texts["name"].is_not_null() | (texts["phase"] == "E")
    if not is_event.all(ignore_nulls=False):
        return None
    texts = texts.with_columns(name=pl.when(pl.col("phase") != "E").then("name"))
    events = Events(cut.ts, cut.tensor, texts, cut.gap_before[:-1], cut.gap_before[1:])
    if not (texts["phase"] == "i").to_numpy().take(events.what[cut.tensor == NO_TENSOR]).all():
        return None
    if not (has_metadata := parts["metadata"] != "").any():
        return events, pl.DataFrame(schema={"tensor": pl.Int32, "name": pl.String, "after": pl.Int64})
    after = np.flatnonzero(has_metadata.to_numpy().take(cut.gap_before))
    metadata = _objects(pl.DataFrame({"text": parts["metadata"].gather(cut.gap_before[after]), "after": after}))
    return (events, metadata.select("tensor", "name", "after")) if (metadata["phase"] == "M").all() else None


def _in_any_layout(data: bytes) -> tuple[Events, pl.DataFrame]:
    """Any key order and spacing, damage between objects, and names with the quotes that Horovod does not escape."""
    is_event = pl.col("phase") != "M"
    rows = _objects(pl.DataFrame({"text": [data.decode("utf-8", "replace")]})).with_columns(after=is_event.cum_sum())
    return Events.of(rows.filter(is_event)), rows.filter(~is_event).select("tensor", "name", "after")


def _objects(texts: pl.DataFrame) -> pl.DataFrame:
    """A row for each event in `text`, and one of phase M for each tensor's name."""
    text, phase, name = pl.col("text"), pl.col("phase"), pl.col("name")
    tensor_name = text.str.extract(r'"args"\s*:\s*\{\s*"name"\s*:\s*"(.*)"\s*\}')
    return (
        texts.with_columns(text.str.extract_all(_OBJECT))
        .explode("text")
        .with_columns(
            _phase(text),
            *(_string(text, key) for key in ("name", "dtype", "shape")),
            tensor=_number(text, "pid").cast(pl.Int32, strict=False),
            ts=_number(text, "ts"),
        )
        .with_columns(name=pl.when(phase == "M").then(tensor_name).when(phase != "E").then(name.fill_null("")))
        .drop("text")
        .filter(pl.when(phase == "M").then(name.is_not_null()).otherwise(pl.col("ts").is_not_null()))
        .filter(phase.is_not_null() & (pl.col("tensor").is_not_null() | (phase == "i")))
    )


def _string(text: pl.Expr, key: str) -> pl.Expr:
    return text.str.extract(rf'"{key}"\s*:\s*"([^"]*)"').alias(key)


def _number(text: pl.Expr, key: str) -> pl.Expr:
    return text.str.extract(rf'"{key}"\s*:\s*"?([0-9]+)').cast(pl.Int64, strict=False)


def _phase(text: pl.Expr) -> pl.Expr:
    return _string(text, "ph").cast(_PHASES, strict=False).alias("phase")
