"""Logs repeat themselves, so a regular expression need run only once for each distinct text."""

from collections.abc import Callable

import polars as pl

# A line's template has 0 for every digit. A pattern that tells no digit from another matches both alike.
TO_TEMPLATE = bytes.maketrans(b"123456789", b"000000000")
Compute = Callable[[pl.DataFrame], pl.DataFrame]  # one row for each row of `text`
_ROWS_IN_THE_CACHE = 4096
_NO_TEXTS = pl.Series(dtype=pl.String)


def templates(texts: pl.Series, without_digits: bool = False) -> pl.Series:
    """As one string of bytes, since polars takes ten times as long to replace so many characters."""
    if len(texts) > _ROWS_IN_THE_CACHE:
        starts = range(0, len(texts), _ROWS_IN_THE_CACHE)
        return pl.concat(templates(texts.slice(at, _ROWS_IN_THE_CACHE), without_digits) for at in starts)
    if texts.is_empty():
        return texts
    joined = texts.fill_null("").str.join("\n").cast(pl.Binary).item()
    changed = joined.translate(None, b"0123456789") if without_digits else joined.translate(TO_TEMPLATE)
    parts: pl.Series = pl.Series([changed]).cast(pl.String).str.split("\n")[0]
    if len(parts) > len(texts):
        return templates(texts.str.replace_all("\n", " ", literal=True), without_digits)
    return parts.rename(texts.name)


def with_templates(records: pl.DataFrame) -> tuple[pl.DataFrame, pl.Series]:
    """The records with the number of their `template`, and the distinct templates in that order."""
    distinct, rows = _numbered(templates(records["text"]))
    return records.with_columns(template=rows), distinct


def once_each(texts: pl.Series, compute: Compute) -> pl.DataFrame:
    distinct, rows = _numbered(texts)
    return compute(distinct.to_frame("text"))[rows]


def _numbered(texts: pl.Series) -> tuple[pl.Series, pl.Series]:
    """The distinct texts, and which of them each text is."""
    keys = texts.hash()
    firsts = keys.is_first_distinct().arg_true()
    numbers = pl.int_range(len(firsts), dtype=pl.UInt32, eager=True)
    return texts.gather(firsts), numbers if len(firsts) == len(keys) else keys.replace_strict(keys[firsts], numbers)


def detached(frame: pl.DataFrame, shared: pl.Series = _NO_TEXTS) -> pl.DataFrame:
    """Copy the strings: as views they would keep a whole piece in memory.

    Each distinct `text` is copied once, unless it is among the `shared` copies. Most quotes can share their `text`.
    """
    text, quote = pl.col("text"), pl.col("quote")
    distinct, rows = _numbered(pl.concat([shared, frame["text"]], rechunk=True))
    known = shared.filter(rows.head(len(shared)).is_first_distinct())
    texts = pl.concat([known, distinct.slice(len(known)) + ""], rechunk=True).gather(rows.slice(len(shared)))
    frame = frame.with_columns(quote=pl.when(quote != text).then(quote))
    frame = frame.with_columns(pl.selectors.string().exclude("text") + "", text=texts)
    return frame.with_columns(pl.coalesce(quote, text))
