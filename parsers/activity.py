"""Each rank's first and last signs of progress, and its last words. A few rows per rank, whatever the log's size."""

import polars as pl

# Counters that training loops print: `step 12`, `Epoch: 1 [10/20]`, `Iter #3`, tqdm and Keras bars.
PROGRESS = (
    r"(?:[Ss]teps?|STEP|[Ee]poch|EPOCH|[Ii]ter(?:ation)?|[Bb]atch)(?:[ \t:=#\[(]|_num\": ){0,4}[0-9]"
    r"|[0-9]/[0-9]+ \[[0-9=>.]"
)
_NOT_TRAINING = (
    r"(?i:eval|valid|test|checkpoint|saving|saved|restor|resum|download|loading|finish|starting at|warn|error|fail)"
    r"|srun:|slurmstepd|Namespace\(|^\+ |^ +File |NCCL |<module>|[0-9]: \[[A-Za-z]|ranks:|[kMG]i?B/s"
)
_METRICS = r"(?i:train|loss[ :=]+[0-9])"
_NEVER = r"(?i:^\W*(?:eval|valid|test)|checkpoint|saving)|Namespace\(|Error|^\+ "
_WRITER = pl.col("file").cast(pl.Int64) * 2**32 + pl.col("rank").fill_null(-1)  # quicker to hash than a struct
KEPT_PER_RANK = 4
# Without tags, one step of a large job is many lines.
KEPT_WITHOUT_RANK = 64
_TEXT = pl.col("text")
IS_PROGRESS = _TEXT.str.contains(PROGRESS) & (
    ~_TEXT.str.contains(_NOT_TRAINING) | (_TEXT.str.contains(_METRICS) & ~_TEXT.str.contains(_NEVER))
)


def marks(progress: pl.DataFrame, spoken: pl.DataFrame) -> pl.DataFrame:
    """The records worth keeping, with `mark`: `first` or `progress` (of the last few), or `last` words."""
    return _kept(progress, progress, spoken)


def merge(earlier_then_later: pl.DataFrame) -> pl.DataFrame:
    """The marks of several pieces, as if they had been one."""
    return _kept(*(earlier_then_later.filter(pl.col("mark") == mark) for mark in ("first", "progress", "last")))


def _kept(first: pl.DataFrame, recent: pl.DataFrame, last: pl.DataFrame) -> pl.DataFrame:
    from_end = pl.col("line").cum_count(reverse=True).over(_WRITER)
    is_recent = from_end <= pl.when(pl.col("rank").is_null()).then(KEPT_WITHOUT_RANK).otherwise(KEPT_PER_RANK)
    return pl.concat(
        [
            first.filter(_WRITER.is_first_distinct()).with_columns(mark=pl.lit("first")),
            recent.filter(is_recent).with_columns(mark=pl.lit("progress")),
            last.filter(_WRITER.is_last_distinct()).with_columns(mark=pl.lit("last")),
        ]
    )
