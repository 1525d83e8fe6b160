"""nvidia-smi in a loop prints millions of readings. A diagnosis needs the latest, and those unlike the rest."""

import polars as pl

from stallscope.parsers.formats.smi import column_shapes, headings, query, table
from stallscope.parsers.lines import patterns, wrappers

LAST_SNAPSHOTS = 256
_MOST_GPUS = 16
_TEXT = pl.col("text")
_BANNER = f"{table.BANNER}|{query.BEGINNING}"
_OF_A_TABLE = "|".join([_BANNER, *table.SHAPES, *query.SHAPES])  # `-q` counts as one
_OF_A_LOOP = f"^(?:{column_shapes.HEADER}|{column_shapes.ROW}|{table.DATE}|{_OF_A_TABLE})"
# Rows of a kind differ only in times and readings: not in an index, a zero, a mask of flags or an address.
_WITHOUT_READINGS = _TEXT.str.replace_all(r"(?-u:\b)[0-9]{2}[0-9.:/]*", "#")
_KIND = _WITHOUT_READINGS.hash().xor(_TEXT.str.extract(patterns.PCI, 0).hash())


def thinned(records: pl.DataFrame) -> pl.DataFrame:
    """Each host keeps its last snapshots, and the first and last of each kind of row. A table stays or goes whole."""
    if records.height <= LAST_SNAPSHOTS:
        return records
    if (are_rows := records["text"].str.contains(_OF_A_LOOP)).sum() <= LAST_SNAPSHOTS:
        return records
    every_row = records.select("file", "rank", "prefix", "text").with_row_index()
    rows = every_row.filter(are_rows).with_columns(
        is_header=_TEXT.str.contains(f"^(?:{column_shapes.HEADER})"),
        is_date=_TEXT.str.contains(f"^{table.DATE}"),
        is_banner=_TEXT.str.contains(f"^(?:{_BANNER})"),
        in_a_table=_TEXT.str.contains(f"^(?:{_OF_A_TABLE})"),
    )
    is_reading = ~pl.col("in_a_table") & ~pl.col("is_header") & ~pl.col("is_date")
    has_headings = pl.any_horizontal("is_header", "is_date", "is_banner").any()
    if not rows.select(has_headings | (is_reading.sum() > LAST_SNAPSHOTS * _MOST_GPUS)).item():
        return records  # torchrun's reports have lines that look like a table's
    rows = rows.with_columns(writer=_writers(every_row).filter(are_rows))
    dates_a_table = pl.col("is_date") & pl.col("is_banner").shift(-1, fill_value=False).over("writer")
    left_out = [
        _of_old_tables(rows.filter(pl.col("in_a_table") | dates_a_table)),
        _old_readings(rows.filter(is_reading)),
        rows.filter("is_header").filter(_TEXT.shift(1).over("writer") == _TEXT)["index"],
    ]
    return records.filter(pl.repeat(True, records.height, eager=True).scatter(pl.concat(left_out), False))


def _writers(rows: pl.DataFrame) -> pl.Series:
    tagged = rows.select("file", "rank", host=wrappers.prefix_host(), heading=headings.HOST)
    named = tagged.with_columns(pl.col("heading").forward_fill().over("file", "rank", "host"))
    return named.hash_rows()


def _of_old_tables(rows: pl.DataFrame) -> pl.Series:
    """A table begins with its date, or else with its banner."""
    begins = pl.col("is_date") | (pl.col("is_banner") & ~pl.col("is_date").shift(1, fill_value=False))
    rows = rows.with_columns(
        later=(begins.cum_sum(reverse=True) - begins).over("writer"), is_odd=_are_odd(rows) & ~rows["is_date"]
    )
    return rows.filter(pl.col("later") >= LAST_SNAPSHOTS, ~pl.col("is_odd").any().over("writer", "later"))["index"]


def _old_readings(rows: pl.DataFrame) -> pl.Series:
    is_old = pl.col("index").cum_count(reverse=True).over("writer") > LAST_SNAPSHOTS * _MOST_GPUS
    return rows.filter(is_old, ~_are_odd(rows))["index"]


def _are_odd(rows: pl.DataFrame) -> pl.Series:
    kinds = rows.select(_KIND.xor(pl.col("writer"))).to_series()
    return kinds.is_first_distinct() | kinds.is_last_distinct()
