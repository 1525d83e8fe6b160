"""Logs with a record a line: the JSON of Docker, journald and structured loggers, and the exports of log services."""

import re

import polars as pl

from stallscope.parsers.lines import partials, patterns

TEXT_KEYS = ("log", "message", "msg", "MESSAGE", "textPayload", "text", "event", "line")
_TRACEBACK_KEYS = ("exc_info", "exception", "stack_trace", "traceback")
_RECORD = re.compile(r'(?m)^\{{[^\n]{{0,2000}}?(?<=[{{, ])"(?:{})": ?"'.format("|".join(TEXT_KEYS)).encode())
_TIME = rf'"(?:time|@?timestamp|ts)": ?"({patterns.DATE}T[0-9:.]+(?:Z|[+-][0-9:]{{4,5}}))"'
_EPOCH = r'"(?:time|@?timestamp|ts)": ?(1[0-9]{12})\b'
_ISO = r"[0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9:.]+(?:Z|[+-][0-9:]{4,5})"
# Before the message: CloudWatch's time and a comma, Grafana's or gcloud's times and tabs, or logcli's time and labels.
COLUMNS = (
    rf'"?(1[0-9]{{12}}|{_ISO}|[0-9-]{{10}} [0-9:]{{8}}\.[0-9]{{3}})"?'
    rf'(,|\t(?:{_ISO}\t)?| \{{(?:\w+="[^"]*",? ?)*\}} )'
)
_EXPORT = re.compile(rf"(?!.*(?:\[(?:MiB|%|W)\]|\.gpu\b))(?:.*\n){{0,8}}?{COLUMNS}".encode())  # not nvidia-smi's CSV
# A message has spaces, unlike a level or a stream's name in the cells around it.
_CELLS_BEFORE = r'^(?:(?:"[^\s"]*"|[^\s,"]*),)+("(?:[^\s"]|"")*\s|[^\s,"]*\s)'
_CELLS_AFTER = r"(?:,[^\s,]*[A-Za-z][^\s,]*)+$"
_SAMPLE_BYTES = 1 << 16


def are_usual(head: bytes) -> bool:
    sample = head[:_SAMPLE_BYTES]
    if _EXPORT.match(sample):
        return 50 * len(re.findall(f"(?m)^{COLUMNS}".encode(), sample)) > sample.count(b"\n")
    return b"{" in sample and 5 * len(_RECORD.findall(sample)) > sample.count(b"\n")


def unwrapped(lines: pl.DataFrame) -> pl.DataFrame:
    """A row for each line of each record's text, with its time and rank as a prefix. Other lines stay."""
    line, message = pl.col("text"), pl.col("message")
    lines = _without_columns(lines)
    lines = _with_whole_messages(lines.with_columns(message=_first_of(lines, TEXT_KEYS)))
    text = pl.concat_str(
        message.str.strip_chars_end("\r\n"),
        _first_of(lines, _TRACEBACK_KEYS),
        separator="\n",
        ignore_nulls=True,
    )
    time = (pl.coalesce(line.str.extract(_TIME), _as_iso(line.str.extract(_EPOCH)), "time") + " ").fill_null("")
    # Not "[rank3]: ", with which PyTorch marks an exception that nothing caught.
    rank = ("[rank " + line.str.extract(r'[{, ]"(?:global_)?rank": ?"?([0-9]+)') + "] ").fill_null("")
    is_record = message.is_not_null()
    # A record that is cut off is no JSON, and still has its text.
    broken = pl.when(line.str.starts_with('{"')).then(line.str.replace_all(r"\\n", "\n")).otherwise(line)
    return (
        lines.with_columns(
            text=pl.when(is_record).then(text).otherwise(broken).str.split("\n"),
            lead=pl.when(is_record).then(time + rank).otherwise((pl.col("time") + " ").fill_null("")),
        )
        .explode("text")
        .with_columns(text=pl.col("lead") + line.str.strip_suffix("\r").str.replace_all(patterns.ESCAPES, ""))
        .drop("lead", "message", "time")
    )


def as_text(head: bytes) -> bytes:
    lines = pl.DataFrame({"text": head.decode("utf-8", "replace").split("\n")}).with_row_index("line")
    lines = unwrapped(lines.with_columns(last_line="line"))
    text: str = lines["text"].str.join("\n").item()
    return text.encode()


def _without_columns(lines: pl.DataFrame) -> pl.DataFrame:
    """Leaves an export's message in `text`, and adds its `time`. A line with no columns goes on with the one above."""
    text, time, after = pl.col("text"), pl.col("time"), pl.col("after")
    if not lines["text"].str.contains(f"^{COLUMNS}").any():
        return lines.with_columns(time=pl.lit(None, pl.String))
    found = text.str.extract_groups(f"^{COLUMNS}").struct.rename_fields(["time", "after"]).struct.unnest()
    rows = lines.with_columns(found, text.str.replace(f"^{COLUMNS}", ""))
    is_csv = (after.forward_fill().backward_fill() == ",") & ~text.str.contains(r'^\{"\w')
    cell = text.str.replace(_CELLS_BEFORE, "${1}")
    quoted: pl.Expr = pl.when(time.is_null()).then(text).when(cell.str.starts_with('"')).then(cell.str.slice(1))
    is_closed = quoted.str.count_matches('"', literal=True) % 2 == 1
    quoted = pl.when(is_closed).then(quoted.str.extract('^(?:[^"]|"")*', 0)).otherwise(quoted)
    cell = pl.coalesce(quoted.str.replace_all('""', '"', literal=True), cell.str.replace(_CELLS_AFTER, ""))
    padding = pl.when(text != "").then(text.str.find("[^ ]")).min().over(after).fill_null(0)  # logcli aligns messages
    return rows.filter(~(is_csv & time.is_null() & text.str.contains('^"(?:,|$)'))).select(
        *(name for name in lines.columns if name != "text"),
        text=pl.when(is_csv).then(cell).when(after.str.ends_with("} ")).then(text.str.slice(padding)).otherwise(text),
        time=pl.coalesce(_as_iso(time), time.str.replace(" (.*)", "T${1}Z")),
    )


def _as_iso(milliseconds: pl.Expr) -> pl.Expr:
    return pl.from_epoch(milliseconds.cast(pl.Int64, strict=False), "ms").dt.strftime("%FT%T%.3fZ")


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
