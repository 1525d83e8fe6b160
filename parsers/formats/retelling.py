"""A tool's JSON or YAML, retold as the lines that the tool prints for people, so that both forms give the same facts.

The retold lines are read as a log. What is found in them is then made to cite the file as it is.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import polars as pl

from stallscope.parsers import schema
from stallscope.parsers.lines.batches import SmallLog
from stallscope.parsers.schema import Tables

_PLACE = {"retold": pl.UInt32, "cited_line": pl.UInt32, "cited_quote": pl.String}


class RetoldLine(NamedTuple):
    text: str
    line: int  # of the file
    quote: str  # a verbatim part of that line


class RetoldLog(SmallLog, frozen=True, kw_only=True):
    original: bytes
    places: pl.DataFrame

    @classmethod
    def of(cls, file: int, name: str, original: bytes, lines: Sequence[RetoldLine]) -> "RetoldLog":
        """A blank line follows each, so that none is taken for wrapped."""
        text = "".join(" ".join(line.text.splitlines()) + "\n\n" for line in lines)
        places = [(2 * before + 1, line.line, line.quote) for before, line in enumerate(lines)]
        table = pl.DataFrame(places, _PLACE, orient="row")
        return cls(file, name, text.encode(errors="replace"), original=original, places=table)


def with_original_lines(lines: pl.DataFrame, logs: Sequence[SmallLog]) -> pl.DataFrame:
    """The `lines` table of these logs, in which a retold one has the lines of its file."""
    retold = [log for log in logs if isinstance(log, RetoldLog)]
    if not retold:
        return lines
    originals = [
        pl.DataFrame({"text": log.original.decode("utf-8", "replace").removesuffix("\n").split("\n")})
        .with_row_index("line", 1)
        .with_columns(pl.col("text").str.strip_suffix("\r"), file=log.file)
        .filter(pl.col("text") != "")
        for log in retold
    ]
    others = lines.filter(~pl.col("file").is_in([log.file for log in retold]))
    return pl.concat([others, schema.conform("lines", pl.concat(originals))]).sort("file", maintain_order=True)


def citing_originals(tables: Tables, places: Mapping[int, pl.DataFrame]) -> Tables:
    """`places` are those of each retold file."""
    if not places:
        return tables
    known = pl.concat(each.with_columns(file=pl.lit(file, pl.UInt32)) for file, each in places.items())

    def cited(rows: pl.DataFrame) -> pl.DataFrame:
        if "line" not in rows.columns:
            return rows
        joined = rows.join(
            known, left_on=["file", "line"], right_on=["file", "retold"], how="left", maintain_order="left"
        )
        moved = (pl.coalesce(f"cited_{name}", name).alias(name) for name in ("line", "quote") if name in rows.columns)
        return joined.with_columns(moved).select(rows.columns)

    return {name: cited(rows) for name, rows in tables.items()}
