"""A digest of each file of a run, by which two runs are compared without reading either again."""

from collections import defaultdict
from dataclasses import dataclass

import polars as pl

from stallscope.analyzer.catalogue import checked
from stallscope.analyzer.runs.additions import CONTENT
from stallscope.analyzer.runs.store import Run
from stallscope.parsers.formats import sacct

_SAMPLED_LINES = [1 << power for power in range(32)]
_LINES_OF_A_HEAD = 200


@dataclass(frozen=True)
class FileDigest:
    name: str  # without its folders
    rows: int
    whole: int
    samples: tuple[int, ...]  # of lines 1, 2, 4, 8 and so on, short of the last, which may be cut


@dataclass(frozen=True)
class Digests:
    files: frozenset[FileDigest]

    def hold(self, other: "Digests", may_have_grown: bool) -> bool:
        """Whether each of the other's files is among these, or if it `may_have_grown` the start of one."""
        lacking = other.files - self.files
        if not lacking or not may_have_grown:
            return not lacking
        longest: dict[tuple[str, tuple[int, ...]], int] = defaultdict(int)
        for file in self.files:
            for start in ((file.name, file.samples[:count]) for count in range(len(file.samples) + 1)):
                longest[start] = max(longest[start], file.rows)
        return any(file.samples for file in other.files) and all(
            longest[file.name, file.samples] > file.rows for file in lacking
        )


def of(run: Run) -> Digests:
    """Tables of sacct are left out: the scheduler's record of a job changes while the job stays the same."""
    rows, wholes, line = defaultdict[int, int](int), defaultdict[int, int](int), pl.col("line")
    for table in filter(run.has, CONTENT):
        content = run.scan(table).filter(line.is_null()) if table == "calls" else run.scan(table)
        row = pl.struct("line", "text") if table == "lines" else pl.struct(pl.exclude("file"))
        sums = content.group_by("file").agg(pl.len(), whole=(row.hash() // (1 << 32)).sum())
        for file, count, whole in sums.collect(engine="streaming").iter_rows():
            rows[file], wholes[file] = rows[file] + count, wholes[file] + whole
    sampled = run.scan("lines").filter(line.is_in(_SAMPLED_LINES)).select("file", "line", pl.col("text").hash() // 2)
    samples: dict[int, list[int]] = defaultdict(list)
    for file, number, text in sampled.sort("file", "line").collect().iter_rows():
        if number < rows[file]:
            samples[file].append(text)
    tables, names = _sacct_tables(run), run.table("files").select("file", "name").rows()
    return Digests(
        frozenset(
            FileDigest(name.rpartition("/")[2], rows[file], wholes[file], tuple(samples[file]))
            for file, name in names
            if rows[file] and file not in tables
        )
    )


def _sacct_tables(run: Run) -> set[int]:
    """The numbers of the files that are such."""
    records = run.scan("events").filter(pl.col("message").is_in(checked("cluster.slurm-record")))

    def head(file: int) -> bytes:
        return "\n".join(run.scan("lines").filter(file=file).head(_LINES_OF_A_HEAD).collect()["text"]).encode()

    return {file for file in records.select("file").unique().collect()["file"] if sacct.is_table(head(file))}
