"""Mask the secrets in a table's text before the analysis sees it, so that no sentence or signature can hold one."""

from collections.abc import Mapping
from functools import cache

import polars as pl

from stallscope.parsers import masking

_WHOLE = "text"
_FREE_TEXT = (_WHOLE, "quote", "detail", "code", "name")


def without_secrets(tables: Mapping[str, pl.DataFrame]) -> dict[str, pl.DataFrame]:
    """The same rows. Few inputs have any sign of a secret, so all tables are first searched at once."""
    texts = pl.concat(_texts(rows, name) for rows in tables.values() for name in _FREE_TEXT if name in rows.columns)
    texts = texts.filter(texts.hash().is_first_distinct())
    if (suspects := texts.filter(texts.str.contains(masking.SIGNS))).is_empty():
        return dict(tables)
    secret = [text for text in suspects if masking.secrets_in(text)]
    return {name: _masked(rows, secret) if secret else rows for name, rows in tables.items()}


def _texts(rows: pl.DataFrame, name: str) -> pl.Series:
    """Most quotes are their row's whole text."""
    return rows[name].filter(rows[name].ne_missing(rows[_WHOLE])) if name == "quote" and _WHOLE in rows else rows[name]


def masked_rows(rows: pl.DataFrame) -> pl.DataFrame:
    return without_secrets({"": rows})[""]


def _masked(rows: pl.DataFrame, secret: list[str]) -> pl.DataFrame:
    """A quote or a captured field is a part of the row's text, and may lack the name that marks a secret."""
    names = [name for name in _FREE_TEXT if name in rows.columns]
    if (
        not names
        or (at := rows.select(pl.any_horizontal(pl.col(names).is_in(secret))).to_series().arg_true()).is_empty()
    ):
        return rows
    wholes, masked = rows[names[0]].gather(at), cache(masking.masked)
    return rows.with_columns(
        rows[name].clone().scatter(at, pl.Series(own, dtype=pl.String))
        for name in names
        if (own := [text and masked(text, whole) for text, whole in zip(rows[name].gather(at), wholes, strict=True)])
    )
