"""A message that a rank repeats without end is kept only at its beginning and its end, and counted."""

import polars as pl

from stallscope.parsers.lines import patterns

KEPT_AT_EACH_END = 20
FEWEST = 2 * KEPT_AT_EACH_END  # more copies than this are a flood


def thinned(records: pl.DataFrame, never: pl.Expr) -> pl.DataFrame:
    """What is left out is added to the `repeats` of the copy before it. Thinning the parts first changes nothing."""
    if records.height <= FEWEST:
        return records
    rows = records.with_row_index().filter(pl.len().over("file", "rank") > FEWEST)
    timeless = pl.col("prefix", "text").str.replace_all(patterns.ANY_TIME, "")
    rows = rows.select("index", "text", key=pl.struct("file", "rank", "raised_at", timeless).hash())
    if (floods := rows.filter(pl.len().over("key") > FEWEST)).is_empty():
        return records
    floods = floods.join(floods.unique("key").filter(~never), on="key", how="semi", maintain_order="left")
    return without_middles(records, floods["key"].clear(records.height).scatter(floods["index"], floods["key"]))


def without_middles(records: pl.DataFrame, keys: pl.Series) -> pl.DataFrame:
    """Copies have one key. A record with none stays."""
    key, nth, repeats = pl.col("key"), pl.col("nth"), pl.col("repeats")
    rows = records.select("repeats", key=keys).with_row_index().drop_nulls("key")
    if (rows := rows.filter(pl.len().over(key) > FEWEST)).is_empty():
        return records
    rows = rows.with_columns(nth=pl.int_range(1, pl.len() + 1).over(key), out=is_in_the_middle(key, KEPT_AT_EACH_END))
    left_out = ((repeats + 1) * pl.col("out")).sum().over(key)
    counts = rows.select((repeats + left_out * (nth == KEPT_AT_EACH_END)).cast(pl.UInt32)).to_series()
    is_kept = pl.repeat(True, records.height, eager=True).scatter(rows["index"].filter(rows["out"]), False)
    return records.with_columns(records["repeats"].clone().scatter(rows["index"], counts)).filter(is_kept)


def is_in_the_middle(key: pl.Expr, kept_at_each_end: int) -> pl.Expr:
    """Of the rows with its key."""
    count = pl.len().over(key)
    # Numbering takes time for each key, so those with no middle are numbered as one.
    nth = pl.int_range(pl.len()).over(pl.when(count > 2 * kept_at_each_end).then(key))
    return (nth >= kept_at_each_end) & (nth + kept_at_each_end < count)
