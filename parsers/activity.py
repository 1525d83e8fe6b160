"""Each rank's first and last signs of progress, and its last words. A few rows per rank, whatever the log's size."""

from collections.abc import Sequence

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
_KEYS = ["file", "rank", "mark"]
_WRITER = pl.col("file").cast(pl.Int64) * 2**32 + pl.col("rank").fill_null(-1)  # quicker to hash than a struct
KEPT_PER_RANK = 4
# Without tags, one step of a large job is many lines.
KEPT_WITHOUT_RANK = 64


def marks(records: pl.DataFrame, may_be_progress: pl.DataFrame) -> pl.DataFrame:
    """The records worth keeping, with `mark`: `first` or `progress` (of the last few), or `last` words."""
    text = pl.col("text")
    counted = may_be_progress.filter(text.str.contains(PROGRESS))
    is_training = ~text.str.contains(_NOT_TRAINING) | (text.str.contains(_METRICS) & ~text.str.contains(_NEVER))
    # If the lines that would be kept are all of training, the rest need no closer look.
    progress = counted.filter(_WRITER.is_first_distinct() | _is_recent([_WRITER]))
    if not progress.select(is_training.all()).item():
        progress = counted.filter(is_training)
    spoken = records.filter(text != "")
    return pl.concat(
        [
            progress.filter(_WRITER.is_first_distinct()).with_columns(mark=pl.lit("first")),
            progress.filter(_is_recent([_WRITER])).with_columns(mark=pl.lit("progress")),
            spoken.filter(_WRITER.is_last_distinct()).with_columns(mark=pl.lit("last")),
        ]
    )


def merge(earlier_then_later: pl.DataFrame) -> pl.DataFrame:
    """The marks of several pieces, as if they had been one."""
    key, mark = pl.struct(_KEYS), pl.col("mark")
    keep = (
        ((mark == "first") & key.is_first_distinct())
        | ((mark == "last") & key.is_last_distinct())
        | ((mark == "progress") & _is_recent(_KEYS))
    )
    return earlier_then_later.filter(keep)


def _is_recent(keys: Sequence[str | pl.Expr]) -> pl.Expr:
    from_end = pl.col("line").cum_count(reverse=True).over(keys)
    return from_end <= pl.when(pl.col("rank").is_null()).then(KEPT_WITHOUT_RANK).otherwise(KEPT_PER_RANK)
