"""Mark the line that ends a Python traceback, whatever the exception is called, and the frames that lead to it."""

import polars as pl

from stallscope.parsers.lines import patterns

EXCEPTION_MESSAGE = "python.exception"
_ANY_NAME = (
    r"^ ?(?:[A-Za-z_][A-Za-z0-9_]*\.)*(?:[A-Z][A-Za-z0-9]*[a-z][A-Za-z0-9]*|[a-z_][a-z0-9_]*\.[A-Za-z]+)(?:: |:?$)"
)
# Without tags, another process's line can stand where the exception would. So does TensorFlow's `Node:`.
_ANOTHERS = (
    r"^ ?(?:Warning|Node|Note|Info|Epoch|Step|Iter|Train|Eval|Valid|Test|Load|Map|Killed|Terminated|Aborted)[a-z]*\b"
)
_LIBRARY = r"site-packages|dist-packages|/lib/python[0-9]|^<"
_LINES_PER_FRAME = 4
IS_KEPT = pl.col("raised_at").is_not_null() | pl.col("is_telling")
_MARK_IF_NAMED = pl.when(pl.col("text").str.contains(f"^{patterns.EXCEPTION}")).then(pl.lit(""))


def with_raised_at(records: pl.DataFrame) -> pl.DataFrame:
    """Add `raised_at`: null, or on an exception line the innermost frame of the user's own code, if any is shown.

    Add `is_telling`, for the innermost frame, and for the two where the user's code calls a library.
    """
    text, records = pl.col("text"), _with_times_in_the_prefix(records)
    if not records["text"].str.contains(f"^{patterns.FRAME}").any():
        return records.with_columns(raised_at=_MARK_IF_NAMED, is_telling=False)
    frame = text.str.extract_groups(r'^ +File "([^"]+)", line ([0-9]+)').struct
    records = records.with_columns(
        is_frame=frame[0].is_not_null(),
        own=pl.when(~frame[0].str.contains(_LIBRARY)).then(
            pl.format("{}:{}", frame[0].str.extract("[^/]*$", 0), frame[1])
        ),
        stream=pl.col("prefix").str.contains("<stdout>", literal=True),
    )
    writer = ["file", "rank", "stream"]
    after_frame = pl.col("is_frame").shift(1).forward_fill().cast(pl.Int8).rolling_max(_LINES_PER_FRAME, min_samples=1)
    in_traceback = (after_frame == 1).over(writer)
    ends_it = in_traceback & text.shift(1).str.starts_with("  ").over(writer) & text.str.contains(_ANY_NAME)
    ends_it &= ~text.str.contains(_ANOTHERS)
    own_frame = pl.col("own").forward_fill(limit=200).over(writer)
    place = pl.when(in_traceback).then(own_frame).fill_null("")
    raised_at = pl.when(ends_it | _MARK_IF_NAMED.is_not_null()).then(place)
    records = records.with_columns(raised_at=raised_at).with_row_index("record")
    is_own, is_end = pl.col("own").is_not_null(), pl.col("raised_at").is_not_null()
    calls_a_library, is_called = is_own & ~is_own.shift(-1, fill_value=False), ~is_own & is_own.shift(1)
    is_telling = ~is_end & (calls_a_library | is_called | is_end.shift(-1)).over(writer)
    passes_through = ~is_own & text.str.contains(f", in {patterns.PASS_THROUGH}$")
    telling = records.filter(pl.col("is_frame") & ~passes_through | is_end).filter(is_telling)["record"]
    return records.with_columns(is_telling=pl.col("record").is_in(telling.implode())).drop(
        "is_frame", "own", "stream", "record"
    )


def _with_times_in_the_prefix(records: pl.DataFrame) -> pl.DataFrame:
    """Where a time stands before every line of a traceback, it is no part of what Python wrote."""
    text = pl.col("text")
    is_frame = text.str.contains(f"^{patterns.LINE_TIME}{patterns.FRAME}")
    if not records.select(is_frame.any()).item():
        return records
    in_traceback = is_frame.cast(pl.Int8).rolling_max(_LINES_PER_FRAME + 1, min_samples=1).over("file", "rank") == 1
    time = pl.when(in_traceback).then(text.str.extract(f"^{patterns.LINE_TIME}", 0)).fill_null("")
    return records.with_columns(prefix=pl.col("prefix") + time, text=text.str.strip_prefix(time))


def after_splitting(parts: pl.DataFrame) -> pl.DataFrame:
    """Of the parts of one `record`, the first keeps its mark, and a later one can be an exception of its own."""
    return parts.with_columns(
        raised_at=pl.when(pl.col("record").is_first_distinct()).then("raised_at").otherwise(_MARK_IF_NAMED)
    )
