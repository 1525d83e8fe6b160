"""Split the input into attempts: restarts, elastic resets, and second inits in one process."""

from collections.abc import Mapping

import polars as pl

from stallscope.analyzer.who.boundaries import Boundary, by_file
from stallscope.parsers.formats.pytorch.ranks import log_folder


class Attempts:
    """Each file is split by its own lines, and the files are lined up at their ends."""

    def __init__(self, tables: Mapping[str, pl.DataFrame], files: pl.DataFrame) -> None:
        self._by_file = by_file(tables)
        self.starts: list[Boundary] = [Boundary("start", 0), *max(self._by_file.values(), key=len, default=[])]
        # torchrun's log folders are numbered by attempt.
        numbered = {file: at[0] for file, name in files.select("file", "name").iter_rows() if (at := log_folder(name))}
        numbers = sorted(set(numbered.values()), reverse=True)
        self._from_the_end = {file: numbers.index(number) for file, number in numbered.items()}
        self.starts += [Boundary("restart", 0)] * (len(numbers) - len(self.starts))

    def rows_of(self, attempt: int, rows: pl.DataFrame) -> pl.DataFrame:
        last = len(self.starts) - 1
        if not last:
            return rows
        from_the_end = pl.col("file").replace_strict(self._from_the_end, default=0, return_dtype=pl.Int64)
        keep = ~pl.col("file").is_in(list(self._by_file)) & (from_the_end == last - attempt)
        for file, boundaries in self._by_file.items():
            edges = [0, *(boundary.line for boundary in boundaries), 2**32 - 1]
            if (own := attempt - (last - len(boundaries))) >= 0:
                keep |= (pl.col("file") == file) & pl.col("line").is_between(edges[own], edges[own + 1], closed="left")
        return rows.filter(keep)
