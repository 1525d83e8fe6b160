"""Match records against a list of known messages, and make the events table."""

from collections.abc import Sequence

import polars as pl
from msgspec import Struct

from stallscope.parsers import schema
from stallscope.parsers.formats import pci
from stallscope.parsers.lines.tracebacks import EXCEPTION_MESSAGE

CAPTURES = ("ranks", "host", "pid", "bus_id", "code", "size", "detail")
# Events that agree in these count as repeats of one. Their words with a digit or a slash may differ.
SAME_MESSAGE = (
    *("file", "message", "rank", *CAPTURES),
    pl.col("text").str.head(80).str.replace_all("[^ 0-9/]*[0-9/][^ ]*", "").alias("wording"),
)
_LONGEST_TEXT = 4000
_QUOTE_LEAD = 160


class MessagePattern(Struct, frozen=True):
    """A record is this message if it holds one of the literals and matches the pattern, when there is one."""

    id: str
    literals: tuple[str, ...]
    pattern: str | None = None  # its named groups are among CAPTURES


def parse_events(records: pl.DataFrame, messages: Sequence[MessagePattern]) -> pl.DataFrame:
    """One event per matching record. Where several messages match, the earliest in the list wins.

    EXCEPTION_MESSAGE is told by the traceback around it; its entry only gives it a place in that order.
    """
    literals = pl.DataFrame(
        [(literal, order) for order, message in enumerate(messages) for literal in message.literals],
        schema={"literal": pl.String, "order": pl.UInt32},
        orient="row",
    )
    records = records.with_row_index("record")
    found = pl.col("text").str.extract_many(literals["literal"].unique().to_list(), overlapping=True)
    candidates = (
        records.select("record", "text", literal=found.list.unique()).explode("literal").join(literals, on="literal")
    )
    ids = [message.id for message in messages]
    exception_order = ids.index(EXCEPTION_MESSAGE) if EXCEPTION_MESSAGE in ids else len(ids)
    exceptions = records.filter(pl.col("raised_at").is_not_null()).select(
        "record", order=pl.lit(exception_order, pl.UInt32), message=pl.lit(EXCEPTION_MESSAGE), detail="raised_at"
    )
    matches = [_match(group, messages[group["order"][0]]) for group in candidates.partition_by("order")]
    blank = pl.DataFrame(schema=dict.fromkeys(("literal", *CAPTURES), pl.String))
    chosen = (
        pl.concat([exceptions, *matches, blank], how="diagonal")
        .sort("record", "order", "literal")
        .unique("record", keep="first", maintain_order=True)
    )
    events = chosen.join(records, on="record", suffix="_printer", maintain_order="left").with_columns(
        host=pl.coalesce("host", "host_printer"),
        pid=pl.coalesce(pl.col("pid").cast(pl.Int64, strict=False), "pid_printer"),
        # PyTorch puts this prefix on a traceback only in its hook for uncaught exceptions.
        uncaught=pl.col("raised_at").is_not_null() & pl.col("prefix").str.contains(r"\[rank[0-9]+\]: $"),
        raised=pl.col("raised_at").is_not_null(),
        text=_around_literal(pl.col("text"), _LONGEST_TEXT),
        quote=_around_literal(pl.col("quote"), _LONGEST_TEXT),
    )
    return pci.with_bus_ids(schema.conform("events", events))


def _match(candidates: pl.DataFrame, message: MessagePattern) -> pl.DataFrame:
    if message.pattern:
        candidates = candidates.filter(pl.col("text").str.contains(message.pattern))
        if "(?P<" in message.pattern:
            candidates = candidates.with_columns(pl.col("text").str.extract_groups(message.pattern).struct.unnest())
    return candidates.drop("text").with_columns(message=pl.lit(message.id))


def _around_literal(text: pl.Expr, length: int) -> pl.Expr:
    """A message at the end of a giant line must not be cut away with it."""
    long = pl.when(text.str.len_bytes() > 2 * _QUOTE_LEAD).then(text)
    lead = long.str.split(pl.col("literal")).list.first().str.len_chars().cast(pl.Int64)
    late = pl.when(lead.is_between(2 * _QUOTE_LEAD, long.str.len_chars() - 1)).then(text)
    return pl.coalesce("…" + late.str.slice(lead - _QUOTE_LEAD // 4, length), text.str.head(length))
