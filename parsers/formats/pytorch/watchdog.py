"""The collectives that the watchdog of an NCCL backend says a rank was in, or had finished."""

from typing import Literal

import polars as pl

from stallscope.parsers import schema

LITERALS = ("Watchdog caught collective", "timed out in blocking wait", "ast enqueued NCCL work", "last enqueued work")
_NUMBER = "[0-9]{1,15}"  # a longer one is -1, printed as unsigned
_PREFIX = (
    r"\[(?:PG (?:ID )?(?P<local_id>[0-9]+) (?:PG GUID (?P<guid>[^( ]+)(?:\([^)]*\))? )?)?Rank "
    r"(?P<group_rank>[0-9]{1,7})\]"
)
_WORK = (
    rf"WorkNCCL\((?:SeqNum=(?P<sequence>{_NUMBER}), )?OpType=(?P<op>\w+)"
    rf"(?:, TensorShape=(?P<shape>\[[^A-Z]*\])|, NumelIn=(?P<numel>{_NUMBER})\b(?:, NumelOut=(?P<out>{_NUMBER}))?)?"
)
# The nccl2 backend (PyTorch 2.14+) names the group, but neither the call nor its number. The catalogue keeps its lines.
_NCCL2 = (
    r"\[TC\]\[rank=(?P<group_rank>[0-9]{1,7})\](?:\[name=(?P<group>[^\]]+)\])? "
    rf"(?:Operation timed out(?: after (?P<waited>{_NUMBER}) ?ms)?|Aborting process .*due to timeout)"
)
_PRINTER = ["file", "rank", "host", "group_rank"]


def parse_calls(records: pl.DataFrame) -> pl.DataFrame:
    """`pending` for a call that timed out; `idle` or `busy` for where a rank stood when it was told to dump."""
    return pl.concat([_of_nccl(records), _of_nccl2(records)])


def _of_nccl2(records: pl.DataFrame) -> pl.DataFrame:
    text = pl.col("text")
    lines = records.filter(text.str.contains(_NCCL2))
    if lines.is_empty():
        return schema.empty("calls")
    lines = lines.with_columns(text.str.extract_groups(_NCCL2).struct.unnest()).with_columns(
        waited=pl.col("waited").cast(pl.Int64) / 1000, state=pl.lit("pending"), backend=pl.lit("nccl")
    )
    # The line of the abort repeats that of the timeout, and counts only where that one is lost.
    has_timeout = pl.col("waited").is_not_null()
    return schema.conform("calls", lines.filter(has_timeout | ~has_timeout.any().over(*_PRINTER, "group")))


def _of_nccl(records: pl.DataFrame) -> pl.DataFrame:
    text = pl.col("text")
    lines = records.filter(text.str.contains("|".join(LITERALS)))
    if lines.is_empty():
        return schema.empty("calls")
    lines = lines.with_columns(
        text.str.extract_groups(_PREFIX).struct.unnest(),
        text.str.extract_groups(_WORK).struct.unnest(),
        failed=text.str.extract(rf"at (?:NCCL )?work(?: sequence id)?: ({_NUMBER})\b"),
        ran=text.str.extract("ran for ([0-9]+)"),  # it tells two processes with one number apart
        waited=text.str.extract(rf"Timeout\(ms\)=({_NUMBER})").cast(pl.Int64) / 1000,
    )
    # An id counts one process's groups, and only the first is the same group for all.
    local = pl.when(pl.col("local_id") == "0").then("local_id").otherwise(pl.lit("?") + pl.col("local_id"))
    # Sends and receives are coalesced too, and only their sizes may differ.
    times = pl.col("out").cast(pl.Int64) / pl.col("numel").cast(pl.Int64)
    is_a_gather = (pl.col("op") == "COALESCED") & (times > 1) & (times % 1 == 0)
    op = pl.when(is_a_gather).then(pl.lit("ALLGATHER_COALESCED")).otherwise("op")
    lines = lines.with_columns(group=pl.coalesce("guid", local), op=op)
    # The timeout line does not name its group. The same process's next lines do.
    timed_out = lines.filter(pl.col("op").is_not_null() | pl.col("failed").is_not_null())
    timed_out = timed_out.with_columns(sequence=pl.coalesce("sequence", "failed"))
    timed_out = (
        _filled(timed_out.with_columns(key=pl.struct(*_PRINTER, "sequence").hash()))
        .with_columns(sizes=pl.coalesce("numel", "shape"), state=pl.lit("pending"))
        .unique(["key", "group", "op", "ran"], keep="first", maintain_order=True)
    )
    told = lines.filter(text.str.contains("dump signal|global timeout")).with_columns(
        enqueued=text.str.extract(rf"ast enqueued (?:NCCL )?work: (-?{_NUMBER})\b").cast(pl.Int64),
        completed=text.str.extract(rf"ast completed (?:NCCL )?work: (-?{_NUMBER})\b").cast(pl.Int64),
    )
    told = told.drop_nulls("enqueued").with_columns(
        sequence=pl.min_horizontal("enqueued", pl.col("completed").clip(0) + 1).clip(0),
        state=pl.when(pl.col("enqueued") == pl.col("completed")).then(pl.lit("idle")).otherwise(pl.lit("busy")),
    )
    return pl.concat(schema.conform("calls", rows.with_columns(backend=pl.lit("nccl"))) for rows in (timed_out, told))


def _filled(lines: pl.DataFrame) -> pl.DataFrame:
    """What a line lacks comes from the next one with its `key`, or else from the last."""
    key, names = pl.col("key"), ("group", "op", "shape", "numel", "waited", "ran")
    # Sorting once is many times as fast as a window over each of thousands of ranks.
    rows = lines.select(key, *names).with_row_index().sort(key, maintain_order=True)

    def taken(name: str, strategy: Literal["backward", "forward"]) -> pl.Expr:
        source = pl.when(pl.col(name).is_not_null()).then(key).fill_null(strategy=strategy)
        return pl.when(source == key).then(pl.col(name).fill_null(strategy=strategy))

    rows = rows.select("index", *(pl.coalesce(taken(name, "backward"), taken(name, "forward")) for name in names))
    return lines.with_columns(rows.sort("index").drop("index"))
