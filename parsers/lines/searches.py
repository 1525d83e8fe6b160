"""The forms in which polars searches text fastest. Each is about ten times as fast as the obvious one."""

import re
from collections.abc import Iterable

import polars as pl


def any_of(literals: Iterable[str]) -> str:
    """A pattern for a few literals. For thousands, `contains_any` is faster."""
    return "|".join(re.sub(r"[\\.+*?()|\[\]{}^$]", r"\\\g<0>", literal) for literal in sorted(set(literals)))


def has_literal_or_start(literals: Iterable[str], starts: Iterable[str]) -> pl.Expr:
    """Whether `text` holds a literal, or begins with a pattern. As one pattern, both would be tried at every byte."""
    text = pl.col("text")
    return text.str.contains(any_of(literals)) | text.str.contains(f"^(?:{'|'.join(starts)})")
