"""Under torchrun an outer tag numbers a node, and `[default2]:` or a log folder gives only the local rank."""

import re
from collections.abc import Mapping

import polars as pl

from stallscope.parsers.lines.patterns import LOCAL_RANK_TAG, RANK_TAG
from stallscope.parsers.lines.repeats import once_each

_LOG_FOLDER = re.compile(r"(?:^|/)attempt_([0-9]{1,6})/([0-9]{1,4})/(?:std(?:out|err)\.log|error\.json)")
_LAUNCHER = (
    r"failed \(exitcode: |closing signal SIG|ChildFailedError|Setting OMP_NUM_THREADS environment|"
    r"exits with return code|dist_world_size="
)
LITERALS = ("Setting OMP_NUM_THREADS environment",)
_TABLE_ENTRY = r"rank +: (?P<global>[0-9]{1,7}) \(local_rank: (?P<local>[0-9]{1,4})\)"


def log_folder(name: str) -> tuple[int, int] | None:
    """The attempt and the local rank."""
    return (int(found[1]), int(found[2])) if (found := _LOG_FOLDER.search(name)) else None


def with_global_ranks(records: pl.DataFrame, names: Mapping[int, str]) -> pl.DataFrame:
    """`records` are all that are kept of the input, with `job`, `file`, `prefix`, `rank` and `text`."""
    text, tag = pl.col("text"), pl.col("tag")
    in_folder = {file: found[1] for file, name in names.items() if (found := log_folder(name))}
    marked = records.hstack(once_each(records["prefix"], _tags))
    marked = marked.with_columns(
        local=pl.coalesce("local", pl.col("file").replace_strict(in_folder, default=None, return_dtype=pl.Int32))
    )
    if records["text"].str.starts_with("[rank").any():  # split off the end of another's line
        glued = tag.str.extract(RANK_TAG).cast(pl.Int32)
        marked = marked.with_columns(tag=text.str.extract(r"^\[rank[0-9]+\]:", 0)).with_columns(
            rank=pl.coalesce(glued, "rank"),
            text=text.str.slice(tag.str.len_bytes().fill_null(0)),  # with no copy
            inner=pl.coalesce(glued, "inner"),
        )
    if marked["outer"].count():
        marked = _without_numbers_of_nodes(marked)
    if marked["local"].is_not_null().any():
        jobs = marked.with_row_index("row").partition_by("job")
        columns = ["row", *records.columns]
        mended = (_from_local(own, list(in_folder)) if own["local"].count() else own for own in jobs)
        marked = pl.concat(own.select(columns) for own in mended).sort("row")
    return marked.select(records.columns)


def _without_numbers_of_nodes(marked: pl.DataFrame) -> pl.DataFrame:
    """Where a job's outer tags number its nodes, only an inner one gives a rank."""
    text, inner, outer = pl.col("text"), pl.col("inner"), pl.col("outer")
    tagged = marked.select("job", "file", "outer", "text").drop_nulls("outer")
    said = tagged.filter(text.str.contains("] Watchdog caught", literal=True))
    said = said.with_columns(text.str.extract(r"\[Rank ([0-9]+)\] Watchdog caught")).drop_nulls("text")
    speak_for_many = said.filter(text.n_unique().over("file", "outer") > 1)["job"].implode()
    with_launcher = tagged.filter(text.str.contains(_LAUNCHER))["job"].implode()
    job = pl.col("job")
    jobs = marked.group_by(job).agg(differ=(inner != outer).any(), has_inner=inner.is_not_null().any())
    of_nodes = jobs.filter(
        pl.col("differ") | job.is_in(speak_for_many) | (job.is_in(with_launcher) & ~pl.col("has_inner"))
    )
    is_a_node = job.is_in(of_nodes["job"].implode()) & outer.is_not_null()
    return marked.with_columns(rank=pl.when(is_a_node).then(inner).otherwise("rank"))


def _tags(prefixes: pl.DataFrame) -> pl.DataFrame:
    prefix = pl.col("text")
    return prefixes.select(
        inner=prefix.str.extract(RANK_TAG),
        outer=prefix.str.extract(r"(?:,|(?:^|[ >\[]))([0-9]{1,7})(?:\]<std|\] |: )"),
        local=prefix.str.extract(LOCAL_RANK_TAG),
    ).cast(pl.Int32)


def _from_local(marked: pl.DataFrame, folder_files: list[int]) -> pl.DataFrame:
    """By a line of the same writer that has both numbers, or by a failure table that gives one answer."""
    writer, local = ["file", "outer", "local"], pl.col("local")
    entries = marked.select("file", "outer", pl.col("text").str.extract_groups(_TABLE_ENTRY).struct.unnest())
    bases = entries.drop_nulls("global").select(
        "file", "outer", base=pl.col("global").cast(pl.Int32) - local.cast(pl.Int32)
    )
    own = bases.unique().filter(pl.len().over("file", "outer") == 1)
    marked = marked.join(own, on=["file", "outer"], how="left", nulls_equal=True, maintain_order="left")
    # Each node has folders of the same numbers, so a table elsewhere fits them only if there is one set.
    folders = marked.filter(pl.col("file").is_in(folder_files))
    is_one_node = (
        bases["base"].n_unique() == 1
        and folders.select(pl.col("inner") - local).to_series().drop_nulls().n_unique() <= 1
    )
    base = pl.col("base")
    if is_one_node and folders["file"].n_unique() <= 3 * folders["local"].n_unique():
        base = pl.coalesce(base, pl.when(pl.col("file").is_in(folder_files)).then(bases["base"][0]))
    seen = pl.col("inner").drop_nulls()
    learned = pl.when(seen.n_unique() == 1).then(seen.first()).over(writer)
    is_shared = (seen.n_unique() > 1).over(writer)  # several nodes wrote into one file
    found = pl.when(local.is_not_null() & ~is_shared).then(pl.coalesce(learned, base + local))
    return marked.with_columns(rank=pl.coalesce("rank", found))
