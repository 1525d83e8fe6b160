"""Python stacks, from py-spy, faulthandler and tracebacks. In the table the innermost frame comes first."""

import polars as pl

from stallscope.parsers import schema
from stallscope.parsers.lines.patterns import CODE_LINE, DEBUG_SERVER_HEADING, LIBRARY_FILE
from stallscope.parsers.lines.repeats import once_each

_PROCESS = r"Process ([0-9]{1,10}): "
_THREAD = r"(?:Current t|T)hread (?:0x[0-9A-Fa-f]+|[0-9]+) [(\[]|Stack \(most recent call first\)"
_PY_SPY = r" {4}(?P<function>[^ ].*) \((?P<source>[^()]+\.py):(?P<source_line>[0-9]{1,8})\)$"
_FAULTHANDLER = r'  File "(?P<source>[^"]+)", line (?P<source_line>[0-9]{1,8}) in (?P<function>.+)$'
_TRACEBACK = r'^ +File "(?P<source>[^"]+)", line (?P<source_line>[0-9]{1,8}), in (?P<function>\S+)'
# Where py-spy fails, Ray Train's hang detector puts this above each thread's frames, which are in a traceback's form.
_LISTED_THREAD = r"# Thread [0-9]+(?: \(.*\))?$"
SHAPES = (
    *(r"Process [0-9]+: ", _THREAD, r" {4}[^ ].*\.py:[0-9]+\)$", r'  File "[^"]+", line [0-9]+ in '),
    DEBUG_SERVER_HEADING,
    _LISTED_THREAD,
)
# faulthandler's frames are found as those of tracebacks are.
LITERALS = ("hread 0x", "Stack (most recent call first)", "=== Rank ", "# Thread ")
OPENERS = ("Python v3.", " (idle)", " (active")


def parse_frames(records: pl.DataFrame) -> pl.DataFrame:
    return pl.concat([_of_dumps(records), _of_listings(records), _of_tracebacks(records)])


def _of_listings(records: pl.DataFrame) -> pl.DataFrame:
    """Of each file, the thread with the most of the user's frames: the records lack the library's that would tell it.

    A file with an exception is left alone, since its frames look the same.
    """
    is_heading = pl.col("text").str.contains(f"^{_LISTED_THREAD}")
    if not records.select(is_heading.any()).item():
        return schema.empty("stacks")
    frames = records.filter(pl.col("raised_at").is_null().all().over("file")).with_columns(
        pl.col("text").str.extract_groups(_TRACEBACK).struct.unnest(),
        thread=pl.when(is_heading).then("line").forward_fill().over("file"),
    )
    frames = frames.drop_nulls(["function", "thread"])
    frames = frames.with_columns(own=(~pl.col("source").str.contains(LIBRARY_FILE)).sum().over("file", "thread"))
    frames = frames.filter(
        pl.col("own") > 0, pl.col("thread") == pl.col("thread").get(pl.col("own").arg_max()).over("file")
    )
    return schema.conform("stacks", frames.sort("file", "line", descending=[False, True]))


def _of_tracebacks(records: pl.DataFrame) -> pl.DataFrame:
    """Their `thread` is the line of the exception."""
    writer, row, text = ["file", "rank"], pl.col("row"), pl.col("text")
    # The rows are only numbered until they are in their final order, since a large job has millions.
    rows = records.select(
        *writer,
        "line",
        is_frame=text.str.contains(_TRACEBACK),
        thread=pl.when(pl.col("raised_at").is_not_null()).then("line"),
    ).with_row_index("row")
    rows = rows.with_columns(pl.col("thread").backward_fill().over(writer), below=row.shift(-1).over(writer))
    rows = rows.filter("is_frame").drop_nulls("thread").sort("file", "thread", "line", descending=[False, False, True])
    frames = records["file", "line", "rank", "host", "pid", "text", "quote"][rows["row"]]
    places = once_each(frames["text"], lambda own: own.select(text.str.extract_groups(_TRACEBACK).struct.unnest()))
    code = pl.when(text.str.contains(CODE_LINE)).then(text.str.strip_chars())
    codes = once_each(records["text"].gather(rows["below"]), lambda own: own.select(code=code))
    return schema.conform("stacks", frames.with_columns(*places, *codes, rows["thread"], raised=True))


def _of_dumps(records: pl.DataFrame) -> pl.DataFrame:
    text, writer = pl.col("text"), ["file", "rank"]
    is_thread = text.str.contains(f"^(?:{_THREAD})")
    if not records.select(is_thread.any()).item():
        return schema.empty("stacks")
    one, other = (text.str.extract_groups(f"^{pattern}").struct for pattern in (_PY_SPY, _FAULTHANDLER))
    heading = text.str.extract_groups(f"^{DEBUG_SERVER_HEADING}").struct
    host = pl.coalesce(text.str.extract(r"^Host: (\S+)$"), heading[1])
    frames = records.with_columns(
        *(pl.coalesce(one[name], other[name]).alias(name) for name in ("function", "source", "source_line")),
        thread=pl.when(is_thread).then("line").forward_fill().over(writer),
        pid=text.str.extract(f"^{_PROCESS}").forward_fill().over(writer),
        host=pl.coalesce("host", host.forward_fill().over(writer)),
        rank=pl.coalesce("rank", heading[0].cast(pl.Int32).forward_fill().over(writer)),
    )
    return schema.conform("stacks", frames.drop_nulls(["function", "thread"]))
