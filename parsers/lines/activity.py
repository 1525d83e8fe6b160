"""Each rank's first and last signs of progress, its last words and kinds of line. A few rows for each rank."""

import polars as pl

from stallscope.parsers.lines.patterns import DATE, FRAME, OF_DATE, PROGRESS
from stallscope.parsers.lines.repeats import once_each, templates

_NOT_TRAINING = (
    r"(?i:eval|valid|test|checkpoint|saving|saved|restor|resum|download|loading|finish|starting at|warn|error|fail)"
    r"|(?i:prepar|pre-?process|tokeniz)ing|^(?:Map|Filter)\b"
    r"|srun:|slurmstepd|Namespace\(|^\+ |^ +File |NCCL |<module>|[0-9]: \[[A-Za-z]|ranks:|[kMG]i?B/s"
)
_METRICS = r"(?i:train|loss[ :=]+[0-9])"
_NEVER = r"(?i:^\W*(?:eval|valid|test)|checkpoint|saving)|Namespace\(|Error|^\+ "
_WRITER = pl.col("file").cast(pl.Int64) * 2**32 + pl.col("rank").fill_null(-1)  # quicker to hash than a struct
KEPT_PER_RANK = 4
# Without tags, one step of a large job is many lines.
KEPT_WITHOUT_RANK = 64
KINDS_KEPT = 32
LONGEST_SERIES = 4096  # of one file
_STRETCHES, _ROWS_IN_A_RUN = 64, 16
_TEXT = pl.col("text")
_OPENING_LINES = 1000
_STAMP = rf"(?:{DATE}|[0-9]{{2}}/[0-9]{{2}}/[0-9]{{4}})[ T_][0-9]{{2}}:|{OF_DATE}|^ ?\[?[IWEF][0-9]{{3,4}} [0-9]{{2}}:"
_HAS_A_STAMP = pl.col("prefix").str.contains(_STAMP) | _TEXT.str.head(64).str.contains(_STAMP)
# NCCL's set-up differs from rank to rank anyway, and frames say nothing.
_HAS_A_KIND = ~_TEXT.str.contains("NCCL INFO", literal=True) & ~_TEXT.str.contains(r"^ ?frame #[0-9]")
# `torchrun --tee` tags lines with a local rank, which only later becomes a global one.
_OF_PREFIX = pl.col("prefix").str.extract(r"\[default([0-9]{1,4})\]").cast(pl.UInt64).fill_null(0)
_IS_TRAINING = ~_TEXT.str.contains(_NOT_TRAINING) | (_TEXT.str.contains(_METRICS) & ~_TEXT.str.contains(_NEVER))


def are_progress(texts: pl.Series) -> pl.Series:
    has_counter = texts.str.contains(PROGRESS)
    rows = has_counter.arg_true()
    are_training = once_each(templates(texts.gather(rows)), lambda distinct: distinct.select(_IS_TRAINING))
    return has_counter.scatter(rows, are_training.to_series())


def with_kind(records: pl.DataFrame) -> pl.DataFrame:
    """Lines of one kind differ only in digits. A long traceback must not push out what its rank said before."""
    has_a_kind, are_frames = _HAS_A_KIND, records["text"].str.contains(f"^{FRAME}")
    if are_frames.any():
        is_frame = pl.col("is_frame")
        has_a_kind &= ~is_frame & ~(is_frame.shift(1, fill_value=False).over(_WRITER) & _TEXT.str.starts_with("    "))
    rows = records.with_columns(is_frame=are_frames).select(has_a_kind).to_series().arg_true()
    hashes = templates(records["text"].gather(rows).str.head(120), without_digits=True).hash()
    kind = pl.lit(hashes.clear(records.height).scatter(rows, hashes))
    has_local_tags = records["prefix"].str.contains("[default", literal=True).any()
    return records.with_columns(kind=kind + _OF_PREFIX if has_local_tags else kind)


def marks(progress: pl.DataFrame, spoken: pl.DataFrame) -> pl.DataFrame:
    """The records worth keeping, with `mark`: `first` or `progress` (the last few), `last` words, or last of a `kind`.

    A `series` of progress lines, spread over the file, gives step times. Both arguments have a column `kind`, as
    `with_kind` gives it. `since` is the line on which a kind was first seen. A file's `opening` is its first time.
    """
    progress, spoken = (rows.with_columns(since="line") for rows in (progress, spoken))
    early = spoken.filter(pl.col("line") < pl.col("line").min().over("file") + _OPENING_LINES)
    return _kept(progress, progress, spoken, spoken, progress, early.filter(_HAS_A_STAMP))


def merge(rows: pl.DataFrame) -> pl.DataFrame:
    """The marks of several pieces, in their order, as if they had been one."""
    by_mark = rows.partition_by("mark", as_dict=True)
    names = ("first", "progress", "last", "kind", "series", "opening")
    return _kept(*(by_mark.get((mark,), rows.clear()) for mark in names))


def _kept(
    first: pl.DataFrame,
    recent: pl.DataFrame,
    last: pl.DataFrame,
    kinds: pl.DataFrame,
    series: pl.DataFrame,
    stamped: pl.DataFrame,
) -> pl.DataFrame:
    from_end = pl.col("line").cum_count(reverse=True).over(_WRITER)
    is_recent = from_end <= pl.when(pl.col("rank").is_null()).then(KEPT_WITHOUT_RANK).otherwise(KEPT_PER_RANK)
    own_kind = pl.col("kind").xor(_WRITER.hash())
    kinds = kinds.drop_nulls("kind").with_columns(pl.col("since").min().over(own_kind))
    kinds = kinds.filter(own_kind.is_last_distinct())
    return pl.concat(
        [
            first.filter(_WRITER.is_first_distinct()).with_columns(mark=pl.lit("first")),
            recent.filter(is_recent).with_columns(mark=pl.lit("progress")),
            last.filter(_WRITER.is_last_distinct()).with_columns(mark=pl.lit("last")),
            kinds.filter(from_end <= KINDS_KEPT * (1 + 3 * pl.col("rank").is_null())).with_columns(mark=pl.lit("kind")),
            _spread(series).with_columns(mark=pl.lit("series")),
            stamped.filter(pl.col("file").is_first_distinct()).with_columns(mark=pl.lit("opening")),
        ]
    )


def _spread(series: pl.DataFrame) -> pl.DataFrame:
    """Runs of neighbouring rows, as many from each stretch of a file."""
    if series.height <= LONGEST_SERIES or series["file"].unique_counts().le(LONGEST_SERIES).all():
        return series
    line, stretch = pl.col("line").cast(pl.Int64), ["file", "stretch"]
    marked = series.select("file", stretch=line * _STRETCHES // (line.max().over("file") + 1))
    share = LONGEST_SERIES // pl.col("stretch").n_unique().over("file") // _ROWS_IN_A_RUN * _ROWS_IN_A_RUN
    stride = (pl.len().over(stretch) - 1) // share + 1
    is_kept = pl.int_range(pl.len()).over(stretch) // _ROWS_IN_A_RUN % stride == 0
    return series.filter(marked.select(is_kept | (pl.len().over("file") <= LONGEST_SERIES)).to_series())
