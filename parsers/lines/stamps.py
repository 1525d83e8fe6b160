"""Who printed a record and when, as far as its own prefix or its wrapper says."""

import polars as pl

from stallscope.parsers.lines import patterns, wrappers
from stallscope.parsers.lines.repeats import once_each

_NUMERIC_TIME = (
    rf"(?:{patterns.DATE}|[0-9]{{2}}/[0-9]{{2}}/[0-9]{{4}})[ T_][0-9]{{2}}:[0-9]{{2}}:[0-9]{{2}}(?:[.,] *[0-9]+)?"
)
_ZONE = r"T[0-9:]{8}(?:[.,][0-9]+)?(Z|[+-][0-9]{2}:?[0-9]{2})"
_WITHOUT_YEAR = r"^ ?\[?[IWEF]([0-9]{1,2})([0-9]{2}) ([0-9]{2}:[0-9]{2}:[0-9]{2})\."
_STAMP_REACH = 64
_LONGEST_JUNK = 100
_NCCL = rf"^(?:\[[^\]]*\] )? ?(?P<host>{patterns.HOST}):(?P<pid>[0-9]+):[0-9]+ \[(?P<device>[0-9]+)\] "
_OPEN_MPI = rf"^\[(?P<host>{patterns.HOST}):(?P<pid>[0-9]+)(?::[0-9]+)?(?::[0-9]+)?\] "
_SYSLOG_HOST = rf"(?:^|[0-9]{{2}}:[0-9]{{2}}[0-9:.+Z-]* )({patterns.HOST}) kernel:"


def if_possible(time: pl.Expr) -> pl.Expr:
    """A year such as 0001 or 9999 stands for "never", or is damage. Python can hold no date beyond those."""
    return pl.when(time.dt.year().is_between(1900, 2999)).then(time)


def parse_ctime(text: pl.Expr) -> pl.Expr:
    plain = text.str.slice(4).str.replace_all(" +", " ")
    return plain.str.to_datetime("%b %d %H:%M:%S %Y", strict=False, time_unit="us")


def time_in(text: pl.Expr) -> pl.Expr:
    """The first date and time in the text, as printed: no zone is applied."""
    found = pl.struct(text=text).struct.with_fields(time=pl.field("text").str.extract(_NUMERIC_TIME, 0))
    found = found.struct.with_fields(time=_parse_numeric(pl.field("time")))
    unread = pl.when(pl.field("time").is_null()).then(pl.field("text"))
    time = pl.coalesce(pl.field("time"), parse_ctime(unread.str.extract(patterns.CTIME, 0)))
    return found.struct.with_fields(time=time).struct["time"]


def _parse_numeric(stamp: pl.Expr) -> pl.Expr:
    """By position, since a regular expression with groups takes several times as long."""
    date = stamp.str.head(10).str.replace("^(../..)/(....)$", "${2}/${1}")  # Hugging Face's scripts put the year last
    second = pl.concat_str(date.str.replace_all("/", "-", literal=True), stamp.str.slice(11, 8), separator=" ")
    # Horovod pads microseconds with spaces on the left; other fractions are cut or filled on the right.
    fraction = stamp.str.slice(20, 6).str.replace_all(" ", "0", literal=True).str.pad_end(6, "0").cast(pl.Int64)
    return second.str.to_datetime("%Y-%m-%d %H:%M:%S", strict=False, time_unit="us") + fraction.cast(pl.Duration("us"))


def with_year(records: pl.DataFrame) -> pl.DataFrame:
    """Add the latest `month` that the `job` printed with its year, if any stamp lacks one."""
    if not records["text"].str.contains(_WITHOUT_YEAR).any():
        return records.with_columns(month=pl.lit(None, pl.String))
    month = (pl.col("prefix") + pl.col("text").str.head(_STAMP_REACH)).str.extract(
        r"(?:^|[^0-9])(20[0-9]{2}-[01][0-9])-"
    )
    return records.with_columns(month=month.max().over("job"))


def _without_year() -> pl.Expr:
    """PyTorch's `[E1225 05:17:30.648`, in the year that is nearest. Its fraction is not of that second."""
    parts, known = pl.col("yearless").struct, pl.col("month")
    months_later = parts[0].cast(pl.Int32) - known.str.tail(2).cast(pl.Int32)
    year = known.str.head(4).cast(pl.Int32) - (months_later + 6) // 12
    stamp = pl.concat_str(year, parts[0].str.zfill(2), parts[1], parts[2], separator=" ")
    return stamp.str.to_datetime("%Y %m %d %H:%M:%S", strict=False, time_unit="us")


def with_time(records: pl.DataFrame) -> pl.DataFrame:
    """Add `time` and `utc`, in place of `month`.

    A record's own stamp wins over its wrapper's, which tells when it was collected.
    """
    text, stamp, time = pl.col("text"), pl.col("stamp"), pl.col("time")
    own = text.str.head(_STAMP_REACH)
    if records["text"].str.contains("CANCELLED AT ", literal=True).any():
        # A date further into the text is data, not the time of printing, except in Slurm's notice.
        # A wrapper's is better than that, since the other lines are on its clock.
        notice = pl.when(~pl.col("prefix").str.contains(_NUMERIC_TIME)).then(text.str.extract("CANCELLED AT ([^ ]+)"))
        own = pl.coalesce(notice, own.str.replace("CANCELLED AT .*", ""))
    rows = records.select("text", "prefix", "month", stamp=own)
    rows = rows.with_columns(
        stamp=pl.when(stamp.str.contains(f"{_NUMERIC_TIME}|{patterns.CTIME}")).then(stamp).otherwise("prefix")
    ).with_columns(time=time_in(stamp), zone=stamp.str.extract(_ZONE))
    if rows["zone"].count():
        zone = pl.col("zone").str.replace(":", "").replace("Z", "+0000")
        minutes = zone.str.slice(1, 2).cast(pl.Int32) * 60 + zone.str.slice(3).cast(pl.Int32)
        offset = pl.when(zone.str.starts_with("-")).then(-minutes).otherwise(minutes).fill_null(0)
        rows = rows.with_columns(time - pl.duration(minutes=offset))
    if rows["month"].count():
        rows = rows.with_columns(yearless=pl.when(time.is_null()).then(text).str.extract_groups(_WITHOUT_YEAR))
        rows = rows.with_columns(pl.coalesce(time, _without_year()))
    rows = rows.with_columns(if_possible(time))
    return records.drop("month").with_columns(
        rows.select(time, utc=pl.when(time.is_not_null()).then(pl.col("zone").is_not_null()))
    )


def with_process(records: pl.DataFrame) -> pl.DataFrame:
    """Add `host`, `pid` and `device`."""
    text = pl.col("text")
    nccl, open_mpi = pl.col("nccl").struct, pl.col("open_mpi").struct
    kernel = pl.when(text.str.contains(" kernel:", literal=True)).then(text).str.extract(_SYSLOG_HOST)
    prefixed = once_each(records["prefix"], lambda own: own.rename({"text": "prefix"}).select(wrappers.prefix_host()))
    return (
        records.with_columns(nccl=text.str.extract_groups(_NCCL), open_mpi=text.str.extract_groups(_OPEN_MPI))
        .with_columns(
            host=pl.coalesce(nccl["host"], open_mpi["host"], kernel, prefixed.to_series()),
            pid=pl.coalesce(nccl["pid"], open_mpi["pid"]).cast(pl.Int64, strict=False),
            device=nccl["device"].cast(pl.Int32, strict=False),
        )
        .drop("nccl", "open_mpi")
    )


def mend_glued_hosts(records: pl.DataFrame) -> pl.DataFrame:
    """A line glued onto a cut one gains junk before its host (`via P2node7:12:13`): take the pid's usual host."""
    seen = records.filter(pl.col("device").is_not_null()).group_by("job", "pid", "host").len()
    endings = seen.with_columns(cut=pl.int_ranges(1, pl.col("host").str.len_chars().clip(1, _LONGEST_JUNK))).explode(
        "cut"
    )
    mended = (
        endings.with_columns(host_right=pl.col("host").str.slice("cut"))
        .join(seen.rename({"host": "host_right"}), on=["job", "pid", "host_right"])
        .filter(pl.col("len_right") >= 2 * pl.col("len"))  # or they are two containers
        .sort("len_right", "host_right")
        .unique(["job", "pid", "host"], keep="last")
        .select("job", "pid", "host", usual="host_right")
    )
    records = records.join(mended, on=["job", "pid", "host"], how="left", maintain_order="left")
    return records.with_columns(host=pl.coalesce("usual", "host")).drop("usual")
