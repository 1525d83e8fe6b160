"""Join the parts in which a container runtime stores a long line."""

import polars as pl

from stallscope.parsers.lines import patterns
from stallscope.parsers.lines.excerpts import AFTER_A_GAP

_CRI = rf"^(?:{patterns.CONTAINER})?{patterns.DATE}T[0-9:.]+(?:Z|[+-][0-9:]+) (std(?:out|err)) ([FP])(?: |$)"


def of_cri(lines: pl.DataFrame) -> pl.DataFrame:
    """Kubernetes marks every part but the last with `P`."""
    if not lines["text"].str.contains("std(?:out|err) P ").any():
        return lines
    text = pl.col("text")
    lead = text.str.extract_groups(_CRI).struct
    marked = lines.with_columns(stream=lead[0], is_partial=lead[1] == "P", rest=text.str.replace(_CRI, ""))
    return joined(marked, "text", "rest").select(lines.columns)


def joined(lines: pl.DataFrame, first: str, later: str) -> pl.DataFrame:
    """The column `later` of each part is added to the column `first` of the part that begins its line.

    `lines` has `line`, `last_line`, `stream` and `is_partial`.
    """
    is_partial, stream = pl.col("is_partial").fill_null(False), ["stream", "run"]
    lines = lines.with_columns(run=AFTER_A_GAP.cum_sum())
    lines = lines.with_columns(goes_on=is_partial.shift(1, fill_value=False).over(stream))
    whole = [*stream, "record"]
    lines = lines.with_columns(record=(~pl.col("goes_on")).cum_sum().over(stream))
    rests = lines.filter("goes_on").group_by(whole).agg(more=pl.col(later).str.join(""), until=pl.col("line").last())
    firsts = lines.filter(~pl.col("goes_on")).join(rests, on=whole, how="left", nulls_equal=True, maintain_order="left")
    return firsts.with_columns(
        pl.col(first) + pl.col("more").fill_null(""), last_line=pl.coalesce("until", "last_line")
    )
