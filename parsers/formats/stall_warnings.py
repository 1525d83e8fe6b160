"""Horovod's stall warning, in every generation, as the waits table.

0.9.0-0.13.5   `name [ready ranks: 2, 0], ...` on the header's line
0.13.6-0.16.1  `name [missing ranks: 1, 3]`, a line or a log record each
0.16.2+        `Stalled ranks:` (`Missing ranks:` from 0.20.1), then `3: [name, name ...]`
"""

import polars as pl

from stallscope.parsers import schema
from stallscope.parsers.lines import identical_repeats, patterns
from stallscope.parsers.lines.searches import any_of, has_literal_or_start
from stallscope.parsers.lines.wraps import LOST_CHARACTER

_OF_A_HEADER = (patterns.STALL_HEADER, "waiting for remainder of ranks")
LITERALS = (*_OF_A_HEADER, "[missing ranks:", "[ready ranks:", "Missing ranks:", "Stalled ranks:")
# Rows behind a prefix that is not known are found by their tensors, and split off later.
ROW_LITERALS = (": [allreduce", ": [allgather", ": [broadcast", ": [horovod_", ": [Horovod", "/Horovod")
SHAPES = (patterns.STALL_ROW + "[A-Za-z_]",)

_HEADER = any_of(_OF_A_HEADER)
_BY_TENSOR = r"^(?P<name>.*?) ?\[(?P<listed>missing|ready) ranks:(?P<ranks>[0-9, ]*)(?P<end>\]?)"
_BY_RANK = r"^ *(?P<rank>[0-9]{1,7})(?P<shutdown>!?): \[(?P<names>[A-Za-z_].*)$"
_BEFORE_NAME = rf"^(?:{patterns.HOROVOD_PREFIX}|Stalled ops:|\.\.\.|[ ,])+"
_MAX_LINES_BETWEEN_ROWS = 20
_REPORTER = ["file", "rank"]


def parse_waits(records: pl.DataFrame) -> pl.DataFrame:
    text = pl.col("text")
    records = records.filter(has_literal_or_start(LITERALS, SHAPES))
    if records.is_empty():
        return schema.empty("waits")
    by_tensor, by_rank = pl.col("by_tensor").struct, pl.col("by_rank").struct
    is_header, is_title = pl.col("is_header"), pl.col("is_title")
    records = records.with_columns(
        is_header=text.str.contains(_HEADER),
        is_title=text.str.contains(patterns.STALL_TITLE),
        by_tensor=text.str.extract_groups(_BY_TENSOR),
        by_rank=text.str.extract_groups(_BY_RANK),
    )
    starts = is_header | (is_title & ~is_header.shift(1, fill_value=False))
    records = records.with_columns(
        warning=starts.cum_sum().over(_REPORTER),
        gap=(pl.col("line").cast(pl.Int64).diff() > _MAX_LINES_BETWEEN_ROWS).over(_REPORTER),
    )
    warning = [*_REPORTER, "warning"]
    # `3: [text]` is also something that users print.
    under_title = is_title.any().over(warning) & ~(pl.col("gap") & ~is_header & ~is_title).cum_max().over(warning)
    is_row = by_rank["rank"].is_not_null() & (
        under_title | by_rank["names"].str.contains(f"^(?:{patterns.HOROVOD_TENSOR})")
    )
    records = records.filter(is_header | is_title | by_tensor["listed"].is_not_null() | is_row).with_columns(
        pl.col("time", "utc").first(ignore_nulls=True).over(warning),
        threshold=text.str.extract(r"for more than ?([0-9]+) ?seconds").max().over(warning),
    )
    for_rank = by_rank["rank"].is_not_null()
    rank_cut, tensor_cut = ~by_rank["names"].str.contains("]", literal=True), by_tensor["end"] == ""
    names = by_rank["names"].str.replace(r"(?: ?\.\.\.)?\][^\]]*$", "")
    names = names.str.replace_all(f"{LOST_CHARACTER} |,{LOST_CHARACTER}", ", ").str.split(", ")
    # The last name or number of a list that was cut may be only its start.
    names = pl.when(rank_cut & (names.list.len() > 1)).then(names.list.head(names.list.len() - 1)).otherwise(names)
    numbers = pl.when(tensor_cut).then(by_tensor["ranks"].str.replace("[0-9]+$", "")).otherwise(by_tensor["ranks"])
    waits = records.with_columns(
        listed=pl.when(for_rank).then(pl.lit("missing")).otherwise(by_tensor["listed"]),
        ranks=pl.coalesce(by_rank["rank"], numbers, pl.lit("")).str.extract_all("[0-9]{1,7}"),
        tensors=pl.when(for_rank)
        .then(names)
        .otherwise(pl.concat_list(by_tensor["name"].str.replace(_BEFORE_NAME, "")).list.drop_nulls()),
        by_rank=for_rank,
        more=for_rank & (rank_cut | by_rank["names"].str.contains("...]", literal=True)),
        cut=pl.coalesce(rank_cut, tensor_cut, pl.lit(False)),
        shutdown=(by_rank["shutdown"] == "!").fill_null(False),
    )
    return schema.conform("waits", waits)


def repeated_rows(records: pl.DataFrame) -> pl.Series:
    """The `index` of all rows but the first, in the warnings that only repeat earlier and later ones."""
    text, is_row = pl.col("text"), pl.col("is_row")
    marked = records.filter(has_literal_or_start(_OF_A_HEADER, SHAPES)).with_columns(is_row=~text.str.contains(_HEADER))
    rows = marked.with_columns(warning=(~is_row).cum_sum().over(_REPORTER)).filter(is_row)
    rows = rows.with_columns(warning=pl.struct(*_REPORTER, "warning").hash(), key=pl.struct(*_REPORTER, text).hash())
    rows = rows.with_columns(
        is_repeat=identical_repeats.is_in_the_middle(pl.col("key"), identical_repeats.KEPT_AT_EACH_END)
    )
    return rows.filter(pl.col("is_repeat").all().over("warning"), ~pl.col("warning").is_first_distinct())["index"]
