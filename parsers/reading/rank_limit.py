"""A number too large for a rank is damage. It is left out, since the rules count up to the highest rank."""

import polars as pl

from stallscope.parsers import schema
from stallscope.parsers.schema import MOST_RANKS, Tables

_PROBLEM = f"a number that is too large for a rank (the limit is {MOST_RANKS:,}) was left out"
_RANK_COLUMNS = ("rank", "comm_rank", "group_rank")
_SIZED = ("communicators", "collectives")


def applied(tables: Tables) -> Tables:
    """In place."""
    for name, rows in list(tables.items()):
        columns = [column for column in (*_RANK_COLUMNS, *["size"] * (name in _SIZED)) if column in rows.columns]
        columns = [column for column in columns if (rows[column] > MOST_RANKS).any()]
        excesses = [pl.col(column) > MOST_RANKS for column in columns]
        mended: list[pl.Expr] = [
            pl.when(~excess).then(column) for column, excess in zip(columns, excesses, strict=True)
        ]
        if "ranks" in rows.columns and not rows.is_empty():
            is_text = name == "events"  # its ranges are read later
            numbers = (
                pl.col("ranks").str.extract_all("[0-9]+").cast(pl.List(pl.Float64)) if is_text else pl.col("ranks")
            )
            excesses.append(numbers.list.max() > MOST_RANKS)
            mended += [] if is_text else [numbers.list.filter(pl.element() <= MOST_RANKS)]
        if excesses and (bad := rows.filter(pl.any_horizontal(excesses))).height:
            kept = rows.with_columns(mended)
            tables[name] = kept.drop_nulls("rank") if name in ("ticks", "dumps") else kept
            problem = bad.head(1).with_columns(problem=pl.lit(_PROBLEM), lost=False)
            schema.add(tables, {"problems": schema.conform("problems", problem)})
    return tables
