"""Join lines that a terminal, a mail program or a person broke in two."""

from functools import cache

import polars as pl

from stallscope.parsers.lines import columns, patterns
from stallscope.parsers.lines.excerpts import AFTER_A_GAP
from stallscope.parsers.lines.style import Style, Wrap

LOST_CHARACTER = "\ufffd"

# Messages whose start says that more must follow: (how the broken line looks, what ends the message, glue).
_UNFINISHED = [
    (rf"^{patterns.STALL_ROW}[A-Za-z_][^\]]*$", r"\]", ""),
    (r"\[(?:missing|ready)(?: ranks:[0-9, ]*| ?)$", r"^(?: ?ranks:)?[0-9, ]*\]", ""),
    (rf"{patterns.STALL_HEADER}[^.]*$", r"\.", ""),
    (r"(?:noticed that|exited due to) process(?: rank[^()]*[^.])?$", r"exit|signal|\)", " "),
    (r"\*\*\* (?:JOB|STEP) [0-9][^*]*$", r"\*\*\*$", " "),
]
_ANY_UNFINISHED = "|".join(start for start, _, _ in _UNFINISHED)
_HINTS = r"\[missing|\[ready|One or more tensors|noticed that process|exited due to process|: \[|\*\*\* (?:JOB|STEP) "
_SHORTEST_PHRASE = 10
_LONGEST_MESSAGE_LINES = 60


def join_wrapped(lines: pl.DataFrame, style: Style) -> pl.DataFrame:
    """`lines` has `line`, `last_line`, `prefix`, `text`, and `width` where the file was wrapped."""
    hinted = lines["text"].filter(lines["text"].str.contains(_HINTS))
    if style.wrap is None and not hinted.str.contains(_ANY_UNFINISHED).any():
        return lines
    text = pl.col("text")
    is_bare = pl.col("prefix").str.contains(r"^[> ]*$") & (text != "") & ~text.str.contains(patterns.RECORD_START)
    is_bare &= ~AFTER_A_GAP
    if style.wrap:
        lines = lines.with_columns(**columns.traits(text))
        lines = _join(lines, pl.when(is_bare & ~columns.is_row().shift(1)).then(_glue(style.wrap)))
    lines = (
        lines.with_row_index("row")
        .with_columns(bare=is_bare)
        .with_columns(message=(~pl.col("bare") | starts_message()).cum_sum())
    )
    glues = []
    for start, end, glue_text in _UNFINISHED:
        position = pl.int_range(pl.len())
        length = position.filter((position > 0) & text.str.contains(end)).first()
        inside = text.first().str.contains(start) & (position > 0) & (position <= length)
        glues.append(pl.when((inside & (length <= _LONGEST_MESSAGE_LINES)).over("message")).then(pl.lit(glue_text)))
    broken = lines.filter(pl.col("message").is_in(lines.filter(starts_message())["message"].implode()))
    lines = lines.join(broken.select("row", glue=pl.coalesce(glues)), on="row", how="left", maintain_order="left")
    return _join(lines, pl.col("glue"))


def _glue(wrap: Wrap) -> pl.Expr:
    """What was lost between the line before and this one, or null if that line ended by itself."""
    previous = pl.col("width").shift(1)
    if wrap.at_spaces:
        word = pl.col("text").str.extract("^[^ ]+", 0).str.len_chars()
        return pl.when(previous + 1 + word > wrap.width).then(pl.lit(" "))
    # A full line that is one short lost a trailing space.
    return pl.when(previous == wrap.width).then(pl.lit("")).when(previous == wrap.width - 1).then(pl.lit(" "))


def starts_message() -> pl.Expr:
    return pl.col("text").str.contains(_ANY_UNFINISHED)


def _join(lines: pl.DataFrame, glue: pl.Expr) -> pl.DataFrame:
    """Append each line whose glue is not null to the one before."""
    lines = lines.with_columns(glue=glue)
    runs_on = pl.col("glue").shift(-1).is_not_null()
    # tmux and editors overwrite the last character of a full line with `$`. Other marks are only added.
    unmarked = pl.col("text").str.replace(r"\$$", LOST_CHARACTER).str.replace(r"[\\↵↩⏎]$", "")
    text = pl.when(runs_on).then(unmarked).otherwise("text")
    return (
        lines.with_columns(text=pl.col("glue").fill_null("") + text, record=pl.col("glue").is_null().cum_sum())
        .group_by("record", maintain_order=True)
        .agg(pl.col("line", "prefix").first(), pl.col("last_line").last(), pl.col("text").str.join(""))
        .drop("record")
    )


def with_known_words(records: pl.DataFrame, known: tuple[str, ...]) -> pl.DataFrame:
    """Where a mark stood in a known phrase, for a character or between two, the phrase says what belongs there."""
    if not records["text"].str.contains(LOST_CHARACTER, literal=True).any():
        return records
    return records.with_columns(pl.col("text").str.replace_many(_with_holes(known), leftmost=True))


@cache
def _with_holes(known: tuple[str, ...]) -> dict[str, str]:
    longest_first = sorted((phrase for phrase in known if len(phrase) >= _SHORTEST_PHRASE), key=len, reverse=True)
    return {
        phrase[:at] + LOST_CHARACTER + phrase[at + lost :]: phrase
        for phrase in longest_first
        for at in range(len(phrase))
        for lost in ((0, 1) if at else (1,))
    }
