"""Peel what launchers, containers and people put before a line, and keep what it says of rank and host."""

from functools import cache

import polars as pl

from stallscope.parsers.lines import patterns
from stallscope.parsers.lines.style import Style

_ALWAYS = [
    rf"\s*{patterns.STREAM_TAG}",
    patterns.MPICH_TAG,
    r"\[(?:rank)?[0-9]+\]: ?",
    r"\[rank [0-9]+\]:? ",
    r"\[default[0-9]+\]:",
    # RFC 3339, alone or as CRI and GitLab follow it.
    r"[0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9:.,]+(?:Z|[+-][0-9]{2}:?[0-9]{2}):? (?:std(?:out|err) [FP] |[0-9a-f]{2}[OE][ +])?",
    r"\[[0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9:.]+Z\] ",  # Jenkins
    r"[0-9]{2}:[0-9]{2}:[0-9]{2}  ",
    r"\((?:[A-Za-z_][A-Za-z0-9_.]* )?pid=[0-9]+(?:, ip=[0-9.]+)?\) ",
    patterns.CONTAINER,
]
_ONLY_A_NUMBER = r"^[^\[]*\[[0-9]+\] $"
# NCCL with its host:pid:tid cut off starts with the CUDA device, which looks like MPICH's rank tag.
_NCCL_AFTER_DEVICE = r"^(?:[^ ]+:[0-9]+ (?:NCCL )?WARN|NCCL INFO) "


@cache
def _prefix_pattern(srun_labels: bool, host_labels: bool, step_columns: bool) -> str:
    repeated = "(?:{})*".format("|".join(_ALWAYS))
    host = f"(?:(?:{patterns.HOST_LABEL}){repeated})?" if host_labels else ""
    label = f"(?:{patterns.SRUN_LABEL})?{repeated}{host}" if srun_labels else ""
    columns = f"(?:{patterns.STEP_COLUMNS})?" if step_columns else ""
    return rf"^{columns}(?:{patterns.QUOTE_MARKS})?(?:\*\*|`)?{repeated}{host}{label}"


def peel(lines: pl.DataFrame, style: Style) -> pl.DataFrame:
    """Split `text` into `prefix` and `text`."""
    prefix = pl.col("text").str.extract(_prefix_pattern(style.srun_labels, style.host_labels, style.step_columns), 0)
    return lines.with_columns(prefix=prefix).with_columns(pl.col("text").str.strip_prefix(pl.col("prefix")))


def with_rank(records: pl.DataFrame, style: Style) -> pl.DataFrame:
    """Add the global `rank` that the prefix gives. Each distinct prefix is parsed once."""
    if records.is_empty():
        return records.with_columns(rank=pl.lit(None, pl.Int32))
    prefix = pl.col("prefix")
    readings = [
        prefix.str.extract(patterns.RANK_TAG),
        prefix.str.extract(r"mpirank:([0-9]+)"),
        prefix.str.extract(r"[\[,]([0-9]+)\](?:\[[^\]]+\])?[<&:]"),
        prefix.str.extract(r"\[([0-9]+)\] "),
    ]
    if style.srun_labels:
        readings.insert(3, prefix.str.extract(r"(?:^|[ >])([0-9]+):(?: |$)"))
    rank = pl.coalesce(*(reading.cast(pl.Int32, strict=False) for reading in readings), pl.lit(style.rank, pl.Int32))
    ranks = records.select(prefix.unique()).with_columns(rank=rank)
    records = records.with_columns(rank=prefix.replace_strict(ranks["prefix"], ranks["rank"], return_dtype=pl.Int32))
    if style.srun_labels or not ranks["prefix"].str.contains(_ONLY_A_NUMBER).any():
        return records
    return records.with_columns(rank=pl.when(starts_with_device()).then(pl.lit(style.rank, pl.Int32)).otherwise("rank"))


def with_logged_rank(records: pl.DataFrame) -> pl.DataFrame:
    unknown = records["rank"].is_null().arg_true()
    rows = records.select("text")[unknown].with_columns(row=unknown).filter(has_logged_rank())
    if rows.is_empty():
        return records
    logged = rows["text"].str.extract(patterns.LOGGED_RANK).cast(pl.Int32)
    return records.with_columns(records["rank"].clone().scatter(rows["row"], logged))


def has_logged_rank() -> pl.Expr:
    """At the very start, `[Rank 3] ` is PyTorch's own, and may count within a group."""
    return pl.col("text").str.contains(patterns.LOGGED_RANK) & ~pl.col("text").str.starts_with("[Rank")


def starts_with_device() -> pl.Expr:
    return pl.col("prefix").str.contains(_ONLY_A_NUMBER) & pl.col("text").str.contains(_NCCL_AFTER_DEVICE)


def prefix_host() -> pl.Expr:
    prefix = pl.col("prefix")
    return pl.coalesce(
        prefix.str.extract(rf"\]\[({patterns.HOST}):[0-9]+\]<std"),
        prefix.str.extract(rf"mpirank:[0-9]+,({patterns.HOST})"),
        prefix.str.extract(r"ip=([0-9.]+)\)"),
        prefix.str.extract(r"\[pod/([^/\] ]+)"),
        prefix.str.extract(rf"^[> ]*({patterns.HOST_LABEL})").str.replace_all("^slurmstepd-|: ?$", ""),
    )
