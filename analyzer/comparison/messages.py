"""A run's errors and warnings, by their words."""

import polars as pl

from stallscope.analyzer import catalogue, wording
from stallscope.analyzer.records.severity import LINE_KEY, Severities
from stallscope.analyzer.result import Evidence
from stallscope.analyzer.runs.store import Run
from stallscope.parsers.lines import patterns
from stallscope.parsers.masking import masked

Messages = dict[str, Evidence]
_VARYING = r"[\w.-]*[0-9][\w.-]*|std(?:out|err)|\b(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun) [A-Z][a-z]{2}\b|/\S*/|[^A-Za-z]"
_MOST_MESSAGES = 5000
_LONGEST_QUOTE = 400


def of(run: Run) -> Messages | None:
    """None without a log. What the site's rules call harmless is left out."""
    if not run.has("lines"):
        return None
    own = {key: message for key, message in run.rules.messages.items() if key not in catalogue.messages()}
    noise = [key for key, message in own.items() if message.role in ("harmless", "context")]
    matched = run.scan("events").filter(pl.col("message").is_in(list(own))).select("message", key=LINE_KEY).collect()
    is_noise = LINE_KEY.is_in(matched.filter(pl.col("message").is_in(noise))["key"].implode())
    is_wanted = Severities(run).at_least("warning") | LINE_KEY.is_in(matched["key"].implode())

    def first_of_each(lines: pl.LazyFrame) -> pl.DataFrame:
        """Of one piece: a scan of them all would read far ahead, into memory."""
        return (
            lines.filter(is_wanted)
            .select("file", "line", pl.col("text").str.replace_all(patterns.ESCAPES, "").str.head(_LONGEST_QUOTE))
            .with_columns(words=pl.col("text").str.replace_all(_VARYING, "").str.head(80))
            .unique("words", keep="first", maintain_order=True)
            .collect()
        )

    rows = pl.concat(map(first_of_each, run.pieces("lines"))).unique("words", keep="first", maintain_order=True)
    names = dict(run.table("files").select("file", "name").iter_rows())
    return {
        words: Evidence(names[file], line, wording.shortened(masked(text), _LONGEST_QUOTE), "not in the baseline")
        for file, line, text, words in rows.filter(~is_noise).head(_MOST_MESSAGES).iter_rows()
    }
