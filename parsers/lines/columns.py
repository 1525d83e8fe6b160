"""Tell the rows of a table from wrapped text. Both can have lines of one width."""

import polars as pl

from stallscope.parsers.lines import patterns

_RULE = r"^\s*[-=_+]{3,}[-=_+|: ]*$"
_TWO_GAPS = r"\S {2,}\S.* {2,}\S"
# Up to where the second column begins or ends, and the last but one ends or the last begins.
_EDGES = (r"^ *\S.*? {2,}", r"^ *\S.*? {2,}\S+", r"^(.*\S) {2,}\S", r"^(.*\S {2,})\S")
_NAMES = [f"edge_{number}" for number in range(len(_EDGES))]


def traits(text: pl.Expr) -> dict[str, pl.Expr]:
    """Of each line by itself, for `is_row`."""
    in_columns = pl.when(text.str.contains(_TWO_GAPS)).then(text)
    edges = (in_columns.str.extract(edge, int("(" in edge)).str.len_chars() for edge in _EDGES)
    return {
        "is_known_row": text.str.contains(patterns.TABLE_ROW),
        "is_rule": text.str.contains(_RULE),
        **dict(zip(_NAMES, edges, strict=True)),
    }


def is_row() -> pl.Expr:
    """Its columns stand above or below those of its neighbour, or it is a rule or the heading above one."""
    aligned = (pl.col(name) == pl.col(name).shift(by) for name in _NAMES for by in (1, -1))
    return pl.any_horizontal("is_known_row", "is_rule", pl.col("is_rule").shift(-1), *aligned).fill_null(False)
