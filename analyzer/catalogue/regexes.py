"""Users' own regular expressions, which polars runs."""

import re

import polars as pl


def why_invalid(pattern: str, otherwise: str) -> str | None:
    """None if it is valid. `otherwise` is the answer where polars gives no reason."""
    try:
        pl.Series(["x"]).str.contains(pattern)
    except pl.exceptions.PolarsError as error:
        reason = re.search(r"error: (?!regex parse)(.+)", str(error))
        return reason[1] if reason else otherwise
    return None


def matches(pattern: str | None, text: str) -> bool:
    return pattern is None or pl.Series([text]).str.contains(pattern).any()
