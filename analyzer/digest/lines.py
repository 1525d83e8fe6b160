"""The lines that a digest can quote: all of a small input, and of a large one those that the analysis kept."""

from collections.abc import Iterator, Sequence
from itertools import groupby

import polars as pl

from stallscope.analyzer.digest.model import Row
from stallscope.analyzer.records.locations import Location
from stallscope.analyzer.records.output import Output
from stallscope.parsers import masking
from stallscope.parsers.lines import patterns
from stallscope.parsers.lines.repeats import templates

_MOST_WHOLE_LINES = 300_000
_LONGEST_LINE = 1200
_LINES_OF_A_SECRET = 64  # a key in PEM form
_LINES_OF_A_FILE = 3000  # that are looked at, from either end
_LINES_OF_A_TRACEBACK, _LINES_AFTER_AN_ERROR = 120, 8
_KEY = pl.col("file").cast(pl.Int64) * 2**32 + pl.col("line")
_TEXT = pl.col("text")
_COLUMNS = ("file", "line", "rank", "text")
_IS_A_FRAME = _TEXT.str.contains(r'File "[^"]+", line [0-9]|(?:^|[\]:] )\s{3,}\S|frame #[0-9]|\[0x[0-9a-f]+\]$')
_IS_TELLING = _TEXT.str.contains("[A-Za-z]{2}") & ~_TEXT.str.contains(r"(?:\s[~^]+|rank[0-9]+\]:)$")
_SAYS_A_VERSION = _TEXT.str.contains(
    r"(?i)version\W{1,3}v?[0-9]+\.[0-9]|\b(?:torch|cuda|nccl|python|deepspeed)[ =-]{1,2}v?[0-9]+\.[0-9]"
    r"|\b(?:torchrun|mpirun|srun|horovodrun|deepspeed|accelerate launch) +-"
)


class Lines:
    def __init__(self, outputs: Sequence[Output]) -> None:
        self._files, run = outputs[-1].files, outputs[-1].run
        kept = pl.concat(rows for output in outputs for rows in _kept(output))
        self.total = int(kept.group_by("file").agg(pl.col("line").max())["line"].sum())
        if run.has("lines") and self.total <= _MOST_WHOLE_LINES:
            reordered = run.table("activity").filter(mark="moved")["file"].implode()
            whole = run.scan_in_full("lines").filter(~pl.col("file").is_in(reordered)).select(_COLUMNS).collect()
            whole = self._files.joined(whole).filter(pl.col("file").is_in(kept["file"].implode()))
            kept = pl.concat([whole, kept])
        last_drawn = _TEXT.str.replace_all(patterns.ESCAPES, "").str.strip_chars_end().str.split("\r").list.last()
        self._all = kept.unique(["file", "line"], keep="first").sort("file", "line").with_columns(last_drawn)
        self._rows = self._all.filter(_IS_TELLING)

    def at(self, locations: Sequence[Location]) -> list[Row]:
        """Their whole lines, or what they quote if they have none."""
        keys = [each.file * 2**32 + (each.line or 0) for each in locations]
        found = self._rows.filter(_KEY.is_in(keys))
        whole = dict(zip(found.select(_KEY).to_series(), self._as_rows(found), strict=True))
        return [
            whole.get(key) or Row(_cut(each.quote), *self._files.locate(each.file, each.line))
            for key, each in zip(keys, locations, strict=True)
        ]

    def error(self, at: Location, rank: int | None) -> list[Row]:
        """An error's line, and the rest of its message and its traceback, the nearest first."""
        line = pl.col("line").cast(pl.Int64)
        own = self._rows.filter(
            pl.col("rank").is_null() | pl.col("rank").eq_missing(rank) | (rank is None), file=at.file
        )
        above = own.filter(line < (at.line or 0)).tail(_LINES_OF_A_TRACEBACK).reverse()
        is_outside = _TEXT.str.contains("Traceback (most", literal=True).cum_sum().shift(fill_value=0) > 0
        above = (
            above.filter(~is_outside) if above.select(is_outside.any()).item() else above.head(_LINES_AFTER_AN_ERROR)
        )
        is_users = _TEXT.str.contains('File "') & ~_TEXT.str.contains(r"-packages[/\\]|/lib/python|<frozen")
        is_first = is_users | is_users.shift(-1, fill_value=False) | (pl.int_range(pl.len()) < _LINES_AFTER_AN_ERROR)
        below = own.filter(line.is_between(at.line or 0, (at.line or 0) + _LINES_AFTER_AN_ERROR))
        return self._as_rows(
            pl.concat([below.head(3), above.filter(is_first), below.slice(3), above.filter(~is_first)])
        )

    def last(self, most: int, before: Location | None = None) -> list[Row]:
        """The last of each kind of line, from the end of every file in turn, or from that place backwards."""
        rows = self._rows
        if before:
            rows = rows.filter(pl.col("line") < (before.line or 0), ~_IS_A_FRAME, file=before.file)
        return self._as_rows(_one_of_each_kind(rows.reverse(), most))

    def first(self, most: int) -> list[Row]:
        """Those that give a version or the launch command, and then how the files begin."""
        early = self._rows.filter(pl.col("line") <= _LINES_OF_A_FILE)
        versions = _one_of_each_kind(early.filter(_SAYS_A_VERSION), 6)
        return self._as_rows(pl.concat([versions, _one_of_each_kind(early, most)]))

    def all(self, most: int) -> list[Row]:
        """Repeats too, for an input so small that there is room for them."""
        return self._as_rows(self._rows.tail(most).reverse())

    def _as_rows(self, rows: pl.DataFrame) -> list[Row]:
        texts = self._masked(rows)
        return [
            Row(_cut(texts.get((file, line), text)), *self._files.locate(file, line))
            for file, line, text in rows.select("file", "line", "text").iter_rows()
        ]

    def _masked(self, rows: pl.DataFrame) -> dict[tuple[int, int], str]:
        """Each line is masked together with those above it, which can hold a secret's name."""
        wanted = rows.select(wanted=_KEY).sort("wanted")
        near = self._all.with_columns(key=_KEY).join_asof(
            wanted, left_on="key", right_on="wanted", strategy="forward", tolerance=_LINES_OF_A_SECRET
        )
        near = near.drop_nulls("wanted").with_columns(_TEXT.str.head(4 * _LONGEST_LINE).str.replace_all("\n", " "))
        is_suspect = _TEXT.str.contains(masking.SIGNS).cast(pl.UInt8).rolling_max(_LINES_OF_A_SECRET, min_samples=1) > 0
        masked: dict[tuple[int, int], str] = {}
        for file, own in groupby(near.filter(is_suspect).select("file", "line", "text").rows(), lambda row: row[0]):
            _, lines, texts = zip(*own, strict=True)
            masked |= {
                (file, n): text for n, text in zip(lines, masking.masked("\n".join(texts)).split("\n"), strict=True)
            }
        return masked


def _kept(output: Output) -> Iterator[pl.DataFrame]:
    """A record has lost its prefix, so its rank and time are put before it again."""
    for name in ("events", "waits", "stacks", "series", "opening", "activity"):
        rows = output.tables[name].drop_nulls(["line", "quote"])
        rank = pl.format("[rank {}]", "rank")
        time = pl.col("time").dt.strftime("[%d %b %H:%M:%S]") if "time" in rows.columns else pl.lit(None, pl.String)
        time = pl.when(~pl.col("quote").str.head(48).str.contains("[0-9]:[0-9]{2}:[0-9]{2}")).then(time)
        text = pl.concat_str(rank, time, "quote", separator=" ", ignore_nulls=True)
        if name == "stacks":
            text = pl.concat_str(text, "code", separator="  ->  ", ignore_nulls=True)
        yield rows.with_columns(text=text).select(_COLUMNS)


def _one_of_each_kind(rows: pl.DataFrame, most: int) -> pl.DataFrame:
    """From the top of every file in turn. A traceback's frames must not push out what was said before it."""
    place = pl.int_range(pl.len()).over("file")
    rows = rows.with_columns(place=place).filter(pl.col("place") < _LINES_OF_A_FILE).sort("place", "file")
    kinds = templates(rows["text"].str.head(240), without_digits=True).str.replace_all(r"[^A-Za-z]+", "")
    rows = rows.filter(kinds.is_first_distinct())
    return (
        rows.sort(pl.when(_IS_A_FRAME).then(4 * place + 30).otherwise(place), maintain_order=True)
        .head(most)
        .drop("place")
    )


def _cut(text: str) -> str:
    more = len(text) - _LONGEST_LINE
    return f"{text[:_LONGEST_LINE]}… [{more:,} more characters]" if more > 0 else text
