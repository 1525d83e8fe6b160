"""What a process printed once must count once, however many files hold it."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cache

import polars as pl

_SAID = {
    "events": ("rank", "host", "time", "text"),
    "waits": ("rank", "time", "quote"),
    "calls": ("rank", "time", "quote"),
    "communicators": ("rank", "quote"),
}
_MOST_COMPARED = 8
_KIND = pl.col("text").str.replace_all("[0-9]+", "")


def without_copies(
    tables: Mapping[str, pl.DataFrame], hosts_differ: pl.Series, of_attempts: Sequence[int]
) -> dict[str, pl.DataFrame]:
    """`hosts_differ` are files whose text can be another's without being a copy, such as two hosts' kernel logs.

    So can that of the files `of_attempts`, since a restart often fails in the same words.
    """
    if tables["activity"]["file"].n_unique() < 2:
        return dict(tables)
    copies = set(_copied_files(tables)).difference(hosts_differ, of_attempts)
    kept = {name: rows.filter(~pl.col("file").is_in(list(copies))) if copies else rows for name, rows in tables.items()}
    return kept | {
        "events": _without_repeats(kept["events"], of_attempts, "message", "text"),
        "waits": _without_repeats(kept["waits"], of_attempts, "time", "listed", "ranks", "tensors"),
    }


def _copied_files(tables: Mapping[str, pl.DataFrame]) -> Iterator[int]:
    """Those that begin or end as a longer file does, and say nothing that it does not."""
    activity, said = tables["activity"], defaultdict[int, Counter[int]](Counter)
    for name, columns in _SAID.items():
        for file, row in tables[name].select("file", pl.struct(columns).hash()).iter_rows():
            said[file][row] += 1
    first = activity.filter(mark="first").unique("file", keep="first")
    last = activity.filter(mark="last").unique("file", keep="last")
    ends = (
        activity.group_by("file")
        .agg(length=pl.col("line").max())
        .join(first.select("file", opening=pl.struct("rank", "time", "text", "line").hash()), "file", "left")
        .join(last.select("file", "rank", "text", closing=pl.struct("rank", "time", "text").hash()), "file", "left")
        .sort("length", "file", descending=[True, False])
    )

    @cache
    def kinds() -> dict[int, list[str]]:
        return dict(activity.group_by("file").agg(_KIND.unique()).iter_rows())

    longer: dict[int | None, list[int]] = defaultdict(list)
    for file, rank, last_kind, *hashes in ends.select("file", "rank", _KIND, "opening", "closing").iter_rows():
        keys = [key for key in (*hashes, next(iter(said[file]), None)) if key]
        # Without tags, a sibling's log can differ in nothing but its last words.
        if any(
            said[file] <= said[other] and (rank is not None or last_kind in kinds()[other])
            for key in keys
            for other in longer[key][:_MOST_COMPARED]
        ):
            yield file
        else:
            for key in keys:
                longer[key].append(file)


def _without_repeats(rows: pl.DataFrame, of_attempts: Sequence[int], *same: str) -> pl.DataFrame:
    """Per-rank folders repeat the console. Of rows that two files have, keep those of the file with the most."""
    key = ["rank", "host", *same]
    is_attributed = pl.col("rank").is_not_null() | pl.col("host").is_not_null()
    if "warning" in rows.columns:  # one process prints all of a job's stall warnings
        is_attributed = pl.lit(True)
    if rows["file"].n_unique() < 2 or rows.filter(is_attributed)["file"].n_unique() < 2:
        return rows
    source = pl.when(~pl.col("file").is_in(list(of_attempts))).then("file")  # they continue each other
    ranked = rows.with_columns(repeat=pl.col("line").cum_count().over(source, *key), breadth=pl.len().over("file"))
    kept = ranked.sort("breadth", "file", descending=[True, False], maintain_order=True).filter(
        ~is_attributed | pl.struct(*key, "repeat").is_first_distinct()
    )
    return kept.sort("file", "line", maintain_order=True).drop("repeat", "breadth")
