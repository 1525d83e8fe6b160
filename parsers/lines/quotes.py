"""Find, for a record that was put together from several parts, a verbatim part of one line to cite."""

import re
from functools import cache

import polars as pl

from stallscope.parsers.lines import patterns

_BETWEEN_WRITES = re.compile(rf"{patterns.STREAM_TAG}|[\r\x08]+")
_BETWEEN_MPICH_WRITES = re.compile(patterns.MPICH_TAG)
_LONGEST_SEARCH_LINES = 100
_ANCHOR_LENGTH = 16
_GOOD_LENGTH = 30
_GIANT_BYTES = 1 << 16
_LINE, _TEXT = pl.col("line"), pl.col("text")


def with_quotes(records: pl.DataFrame, lines: pl.DataFrame) -> pl.DataFrame:
    """Add `quote`, and move `line` to where the quote stands. `lines` has the records' lines, in order."""
    if records.is_empty():
        return records.with_columns(quote="text")
    texts, rows = lines["text"], lines["line"].search_sorted(records["line"])
    records = records.with_columns(quote="text")
    in_own_line = _are_within(records["text"], texts, rows)
    pending = (
        records.with_row_index()
        .with_columns(row=rows)
        .filter(~in_own_line)
        .select("index", "row", "line", "last_line", "text")
    )
    if pending.is_empty():
        return records
    found = [
        _best_part(text, line, texts.slice(row, min(last - line, _LONGEST_SEARCH_LINES) + 1).to_list())
        for _, row, line, last, text in pending.iter_rows()
    ]
    return records.with_columns(
        records["line"].clone().scatter(pending["index"], [line for line, _ in found]),
        records["quote"].clone().scatter(pending["index"], [quote for _, quote in found]),
    )


def _are_within(texts: pl.Series, lines: pl.Series, rows: pl.Series) -> pl.Series:
    """A giant line has thousands of records, so each search of it goes on from the last find."""
    is_giant = (lines.str.len_bytes() > _GIANT_BYTES).gather(rows)
    found = is_giant.clone()
    # Nearly all end their line, which is ten times as quick to see.
    for holds in (_LINE.str.ends_with(_TEXT), _LINE.str.contains(_TEXT, literal=True)):
        if len(unsure := (~found).arg_true()):
            pairs = pl.DataFrame({"line": lines.gather(rows.gather(unsure)), "text": texts.gather(unsure)})
            found.scatter(unsure, pairs.select(holds).to_series())
    places, line_at, at = is_giant.arg_true(), cache(lambda row: lines[row]), 0
    are_in_giants = []
    for text, row in zip(texts.gather(places), rows.gather(places), strict=True):
        at = line_at(row).find(text, max(at, 0))
        at = at if at >= 0 else line_at(row).find(text)
        are_in_giants.append(at >= 0)
    return found.scatter(places, are_in_giants) if are_in_giants else found


def _best_part(text: str, first_line: int, lines: list[str]) -> tuple[int, str]:
    """The first long part of these lines that is also part of the text, or else the longest."""
    best_line, best = first_line, ""
    for number, line in enumerate(lines, first_line):
        writes = _BETWEEN_WRITES.split(line)
        for write in writes if len(writes) > 1 else [line, *_BETWEEN_MPICH_WRITES.split(line)]:
            part = write.strip().removesuffix("$")
            if part not in text:
                start = part.find(text.lstrip()[:_ANCHOR_LENGTH])
                part = part[start : start + len(text)] if start >= 0 else ""
            if len(part) > len(best):
                best_line, best = number, part
        if len(best) >= min(_GOOD_LENGTH, len(text.strip())):
            break
    best = best or lines[0].strip()
    return best_line, ("" if text.lstrip().startswith(best) else "…") + best + ("" if text.endswith(best) else "…")
