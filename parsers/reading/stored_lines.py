"""A large log's lines are stored unparsed. Their ranks and NCCL's COLL lines are read from them when someone asks.

`lines` are rows of that table, in order, with or without gaps. `styles` has the style of each unparsed file.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping

import polars as pl
from msgspec.structs import replace

from stallscope.parsers import schema
from stallscope.parsers.formats import nccl
from stallscope.parsers.lines import patterns, records
from stallscope.parsers.lines.style import Style
from stallscope.parsers.reading import rank_limit

Styles = Mapping[int, Style]

MOST_LINES = 30_000  # that are parsed at once, since records take ten times their bytes
_LONGEST_TAGGED = 16_384  # characters of a line that are read for its rank
_FILE, _TEXT = pl.col("file"), pl.col("text")


def with_ranks(lines: pl.DataFrame, styles: Styles) -> pl.DataFrame:
    """The same rows, with the `rank` of each line's first record."""
    ranks = lines["rank"].clone()
    for start in range(0, lines.height if styles else 0, MOST_LINES):
        for found in _records(lines.slice(start, MOST_LINES).with_columns(_TEXT.str.head(_LONGEST_TAGGED)), styles):
            first = found.filter(pl.col("index").is_first_distinct())
            ranks.scatter(first["index"] + start, first["rank"])
    return rank_limit.applied({"lines": lines.with_columns(ranks)})["lines"]


def collectives(lines: pl.DataFrame, styles: Styles, own: range) -> pl.DataFrame:
    """The COLL lines among the `own` rows. The other rows are there to show a torn or wrapped line whole."""
    if not lines["text"].str.contains(nccl.COLLECTIVE, literal=True).any():
        return schema.empty("collectives")
    is_own = pl.col("index").is_between(own.start, own.stop, closed="left")
    calls = (nccl.split_collectives(found.filter(is_own).drop("index"))[0] for found in _records(lines, styles))
    return rank_limit.applied({"collectives": pl.concat([schema.empty("collectives"), *calls])})["collectives"]


def could_have_rank(ranks: Collection[int], styles: Styles) -> pl.Expr:
    """True for every line that `with_ranks` gives one of these, and for some others. It is many times as quick."""
    if not ranks:
        return pl.lit(False)
    number = "0*(?:{})".format("|".join(map(str, ranks)))
    in_a_tag = rf"(?:^|[^0-9]){number}(?:[\]\x1b]|:(?:[^0-9]|$))|mpirank:{number},"
    files = [file for file, style in styles.items() if style.rank in ranks or style.json_records]
    return _FILE.is_in(files) | _TEXT.str.contains(in_a_tag)


def _records(lines: pl.DataFrame, styles: Styles) -> Iterator[pl.DataFrame]:
    """Of the unparsed files, each with the `index` of its row. Files of one style are parsed together."""
    alike: dict[Style, dict[int, int | None]] = defaultdict(dict)
    for file in filter(styles.__contains__, lines["file"].unique(maintain_order=True)):
        alike[replace(styles[file], rank=None)][file] = styles[file].rank
    for style, rank_of_file in alike.items():
        own = lines.with_row_index().filter(_FILE.is_in(list(rank_of_file)))
        follows = (_FILE.shift() == _FILE) & (pl.col("line") <= pl.col("line").shift() + 1)
        numbered = own.select(line=pl.when(follows).then(1).otherwise(2).cast(pl.UInt32).cum_sum(), text=_TEXT)
        if numbered["text"].str.contains(f"{patterns.ESCAPES}|{patterns.HARD_SPACE}").any():
            numbered = records.without_escapes(numbered)
        found = records.to_records(numbered, style)
        origins = own.select("index", "file", "line")[numbered["line"].search_sorted(found["line"])]
        yield found.with_columns(origins).with_columns(
            pl.col("rank").fill_null(_FILE.replace_strict(rank_of_file, return_dtype=pl.Int32))
        )
