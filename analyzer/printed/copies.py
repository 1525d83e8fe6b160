"""Per-rank output folders repeat the console. What a process printed once must count once."""

import polars as pl


def without_copies(rows: pl.DataFrame, *same: str) -> pl.DataFrame:
    """Drop rows that another file also has for the same process, keeping the file with the most rows."""
    if rows["file"].n_unique() < 2:
        return rows
    key = ["rank", "host", *same]
    # Two hosts' kernel logs can hold the same text, so a row must say whose it is.
    is_attributed = pl.col("rank").is_not_null() | pl.col("host").is_not_null()
    ranked = rows.with_columns(repeat=pl.col("line").cum_count().over("file", *key), breadth=pl.len().over("file"))
    kept = ranked.sort("breadth", "file", descending=[True, False], maintain_order=True).filter(
        ~is_attributed | pl.struct(*key, "repeat").is_first_distinct()
    )
    return kept.sort("file", "line", maintain_order=True).drop("repeat", "breadth")
