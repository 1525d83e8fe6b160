"""The lines that are kept of each rank: its series of counters, its last line, and its last kinds of line."""

import polars as pl

from stallscope.parsers.lines import repeats
from stallscope.parsers.lines.patterns import DATE, FRAME, LOCAL_RANK_TAG, OF_DATE

_WRITER = pl.col("file").cast(pl.Int64) * 2**32 + pl.col("rank").fill_null(-1)  # quicker to hash than a struct
_KIND_IN_FILE = pl.col("kind").xor(pl.col("file").hash())
KEPT_PER_RANK = 4
# Without tags, one step of a large job is many lines.
KEPT_WITHOUT_RANK = 64
KINDS_KEPT = 32
LONGEST_SERIES = 1 << 18  # of one file
LONGEST_SAMPLE = 1 << 12  # of an excerpt that the prefilter has left gaps in
_STRETCHES, _ROWS_IN_A_RUN = 128, 32
_START_UP_KINDS, _MOST_START_UPS = 32, 1024
_TEXT = pl.col("text")
_OPENING_LINES = 1000
_STAMP = rf"(?:{DATE}|[0-9]{{2}}/[0-9]{{2}}/[0-9]{{4}})[ T_][0-9]{{2}}:|{OF_DATE}|^ ?\[?[IWEF][0-9]{{3,4}} [0-9]{{2}}:"
_HAS_A_STAMP = pl.col("prefix").str.contains(_STAMP) | _TEXT.str.head(64).str.contains(_STAMP)
# NCCL's set-up differs from rank to rank anyway, and frames say nothing.
_HAS_A_KIND = ~_TEXT.str.contains("NCCL INFO", literal=True) & ~_TEXT.str.contains(r"^ ?frame #[0-9]")
# `torchrun --tee` tags lines with a local rank, which only later becomes a global one.
_OF_PREFIX = pl.col("prefix").str.extract(LOCAL_RANK_TAG).cast(pl.UInt64).fill_null(0)
OF_A_SERIES = ("first", "series", "progress")  # the marks of its first line, its middle and its last few lines


def with_kind(records: pl.DataFrame, templates: pl.Series | None = None) -> pl.DataFrame:
    """Lines of one kind differ only in digits. A long traceback must not push out what its rank said before."""
    if templates is None:
        return with_kind(*repeats.with_templates(records)).drop("template")
    hashes = repeats.templates(templates.str.head(120), without_digits=True).hash()
    is_frame = _TEXT.str.contains(f"^{FRAME}")
    found = templates.to_frame("text").select(is_frame=is_frame, kind=pl.when(_HAS_A_KIND & ~is_frame).then(hashes))
    kind = pl.lit(found["kind"][records["template"]])
    if found["is_frame"].any():
        rows = records.select("file", "rank", found["is_frame"][records["template"]])
        follows_a_frame = rows.select(pl.col("is_frame").shift(1, fill_value=False).over(_WRITER)).to_series()
        kind = pl.when(~(_TEXT.str.starts_with("    ") & follows_a_frame)).then(kind)
    has_local_tags = records["prefix"].str.contains("[default", literal=True).any()
    return records.with_columns(kind=kind + _OF_PREFIX if has_local_tags else kind)


def marks(counting: pl.DataFrame, spoken: pl.DataFrame) -> pl.DataFrame:
    """The records worth keeping, each with its `mark`. `counting` have a `series`, and `spoken` a `kind`.

    Of each `kind` the last line is kept, and `since` is the line on which it was first seen. The lines with which a
    file begins are kept wherever they come again, as `start-up`, with each kind as a `series`. A file's `opening`
    is its first line with a time.
    """
    counting, spoken = (rows.with_columns(since="line") for rows in (counting, spoken))
    is_early = pl.col("line") < pl.col("line").min().over("file") + _OPENING_LINES
    form = pl.col("prefix").hash().xor((pl.col("file").cast(pl.Int64) * 2**32 + pl.col("template")).hash())
    stamped = spoken.filter(is_early).filter(form.is_first_distinct()).filter(_HAS_A_STAMP)
    return _kept(counting, spoken, spoken, _start_up(spoken), stamped)


def merge(rows: pl.DataFrame) -> pl.DataFrame:
    """The marks of several pieces, in their order, as if they had been one."""
    last, kinds, start_up, opening = (rows.filter(mark=mark) for mark in ("last", "kind", "start-up", "opening"))
    start_up = _of_first_kinds(_without_frequent_kinds(start_up))
    return _kept(rows.filter(pl.col("mark").is_in(OF_A_SERIES)), last, kinds, start_up, opening)


def is_recent(*series: pl.Expr) -> pl.Expr:
    """Whether a row is one of its writer's last few in its series."""
    from_end = pl.col("line").cum_count(reverse=True).over(_WRITER, *series)
    return from_end <= pl.when(pl.col("rank").is_null()).then(KEPT_WITHOUT_RANK).otherwise(KEPT_PER_RANK)


def _kept(
    counting: pl.DataFrame, last: pl.DataFrame, kinds: pl.DataFrame, start_up: pl.DataFrame, stamped: pl.DataFrame
) -> pl.DataFrame:
    own_kind, series = pl.col("kind").xor(_WRITER.hash()), pl.col("series")
    kinds = kinds.drop_nulls("kind").with_columns(pl.col("since").min().over(own_kind))
    is_late = pl.col("line").cum_count(reverse=True).over(_WRITER) <= KINDS_KEPT * (1 + 3 * pl.col("rank").is_null())
    place = pl.when(series.xor(_WRITER.hash()).is_first_distinct()).then(0).when(is_recent(series)).then(2).otherwise(1)
    counting = counting.with_columns(mark=pl.lit(pl.Series(OF_A_SERIES)).gather(place))
    rows = {
        "last": last.filter(_WRITER.is_last_distinct()),
        "kind": kinds.filter(own_kind.is_last_distinct()).filter(is_late),
        "start-up": _without_steps(start_up, counting).with_columns(series="kind"),
        "opening": stamped.filter(pl.col("file").is_first_distinct()),
    }
    counting = spread(counting, LONGEST_SERIES)
    return pl.concat([counting, *(own.with_columns(mark=pl.lit(mark)) for mark, own in rows.items())], how="diagonal")


def _start_up(spoken: pl.DataFrame) -> pl.DataFrame:
    """The lines of a file's first kinds, if any comes again after others."""
    has_words = _TEXT.str.contains("^ ?[^ +|].*[A-Za-z]{3}") & ~_TEXT.str.contains("%|", literal=True)
    rows, line = _of_first_kinds(_without_frequent_kinds(spoken).filter(has_words)), pl.col("line")
    kinds = rows.group_by(_KIND_IN_FILE).agg(pl.col("file").first(), recurs=line.max() - line.min() >= pl.len())
    return rows.filter(pl.col("file").is_in(kinds["file"].filter(kinds["recurs"]).implode()))


def _without_frequent_kinds(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.drop_nulls("kind").filter(pl.len().over(_KIND_IN_FILE) <= _MOST_START_UPS)


def _of_first_kinds(rows: pl.DataFrame) -> pl.DataFrame:
    firsts = rows.select("file", _KIND_IN_FILE).filter(pl.col("kind").is_first_distinct())
    firsts = firsts.filter(pl.col("kind").cum_count().over("file") <= _START_UP_KINDS)
    return rows.filter(_KIND_IN_FILE.is_in(firsts["kind"].implode()))


def _without_steps(start_up: pl.DataFrame, counting: pl.DataFrame) -> pl.DataFrame:
    """The steps of a training loop are among a file's first kinds, and would double the rows that are kept of it."""
    series, place = pl.col("series").xor(_WRITER.hash()), pl.col("file").cast(pl.Int64) * 2**32 + pl.col("line")
    is_a_loop = (pl.col("label") == "metric") & series.is_in(
        series.filter(pl.col("mark") == "series").unique().implode()
    )
    return start_up.filter(~place.is_in(counting.select(place.filter(is_a_loop)).to_series().implode()))


def spread(marks: pl.DataFrame, most: int) -> pl.DataFrame:
    """Of the middle of a file's series about that many: runs of neighbouring rows, as many from each stretch."""
    if marks.height <= most or marks["file"].unique_counts().le(most).all():
        return marks
    line, stretch = pl.col("line").cast(pl.Int64), ["file", "stretch"]
    rows = marks.select(
        "file", stretch=(line - line.min().over("file")) * _STRETCHES // (line.max() - line.min() + 1).over("file")
    )
    stride = (pl.len().over(stretch) - 1) // (most // _STRETCHES) + 1
    is_kept = (pl.int_range(pl.len()).over(stretch) // _ROWS_IN_A_RUN % stride == 0) | (pl.len().over("file") <= most)
    return marks.filter(rows.select(is_kept).to_series() | (marks["mark"] != "series"))
