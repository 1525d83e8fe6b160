"""Logs with one JSON object a line, as Docker, journald, cloud log services and structured loggers write them."""

import re

import polars as pl

from stallscope.parsers.lines import partials, patterns

_TEXT_KEYS = ("log", "message", "msg", "MESSAGE", "textPayload", "text", "event")
_TRACEBACK_KEYS = ("exc_info", "exception", "stack_trace", "traceback")
_RECORD = re.compile(r'(?m)^\{{[^\n]{{0,2000}}?(?<=[{{, ])"(?:{})": ?"'.format("|".join(_TEXT_KEYS)).encode())
_TIME = rf'"(?:time|@?timestamp|ts)": ?"({patterns.DATE}T[0-9:.]+(?:Z|[+-][0-9:]{{4,5}}))"'
_SAMPLE_BYTES = 1 << 16


def are_usual(head: bytes) -> bool:
    sample = head[:_SAMPLE_BYTES]
    return b'{"' in sample and 5 * len(_RECORD.findall(sample)) > sample.count(b"\n")


def unwrapped(lines: pl.DataFrame) -> pl.DataFrame:
    """A row for each line of each record's text, with its time and rank as a prefix. Other lines stay."""
    line, message = pl.col("text"), pl.col("message")
    lines = _with_whole_messages(lines.with_columns(message=_first_of(lines, _TEXT_KEYS)))
    text = pl.concat_str(
        message.str.strip_chars_end("\r\n"),
        _first_of(lines, _TRACEBACK_KEYS),
        separator="\n",
        ignore_nulls=True,
    )
    time = (line.str.extract(_TIME) + " ").fill_null("")
    # Not "[rank3]: ", with which PyTorch marks an exception that nothing caught.
    rank = ("[rank " + line.str.extract(r'[{, ]"(?:global_)?rank": ?"?([0-9]+)') + "] ").fill_null("")
    is_record = message.is_not_null()
    # A record that is cut off is no JSON, and still has its text.
    broken = pl.when(line.str.starts_with('{"')).then(line.str.replace_all(r"\\n", "\n")).otherwise(line)
    return (
        lines.with_columns(
            text=pl.when(is_record).then(text).otherwise(broken).str.split("\n"),
            lead=pl.when(is_record).then(time + rank).otherwise(pl.lit("")),
        )
        .explode("text")
        .with_columns(text=pl.col("lead") + line.str.strip_suffix("\r").str.replace_all(patterns.ESCAPES, ""))
        .drop("lead", "message")
    )


def as_text(head: bytes) -> bytes:
    lines = pl.DataFrame({"text": head.decode("utf-8", "replace").split("\n")}).with_row_index("line")
    lines = unwrapped(lines.with_columns(last_line="line"))
    text: str = lines["text"].str.join("\n").item()
    return text.encode()


def _with_whole_messages(lines: pl.DataFrame) -> pl.DataFrame:
    """Docker keeps each line's newline, so a record without one goes on in the next. Other writers keep none."""
    stream = pl.col("text").str.extract(r'^\{"log": ?".*"stream": ?"(std(?:out|err))"')
    has_newline = pl.col("message").str.ends_with("\n")
    if not lines.select(has_newline.any() & (~has_newline).any()).item():
        return lines
    marked = lines.with_columns(stream=stream, is_partial=stream.is_not_null() & ~has_newline)
    return partials.joined(marked, "message", "message").select(lines.columns)


def _first_of(lines: pl.DataFrame, keys: tuple[str, ...]) -> pl.Expr:
    present = [key for key in keys if lines["text"].str.contains(f'"{key}":', literal=True).any()]
    return pl.coalesce(*(pl.col("text").str.json_path_match(f"$.{key}") for key in present), pl.lit(None, pl.String))
