"""A file that is named after a rank is that rank's, unless its lines show that it is a node's."""

import re
from collections.abc import Mapping

import polars as pl

_IN_A_NAME = re.compile(r"(?i)(?<![a-z])(?<!node[_.-])(?<!local[_.-])(?<!lora[_.-])rank[_.-]?([0-9]{1,6})(?![0-9])")
_OF_A_LAUNCHER = r"^(?:launchers|torchrun)\.(?:.*exit|banner|stopping|job-failed)"


def with_ranks_of_files(tables: Mapping[str, pl.DataFrame], names: Mapping[int, str]) -> dict[str, pl.DataFrame]:
    named = {file: int(found[-1]) for file, name in names.items() if (found := _IN_A_NAME.findall(name))}
    if len(set(named.values())) < 2:  # one number alone may be anything, such as an adapter's rank
        return dict(tables)
    own = pl.col("file").replace_strict(named, default=None, return_dtype=pl.Int32)
    of_nodes = {
        *tables["activity"].filter(pl.col("rank") != own)["file"],
        *tables["events"].filter(pl.col("message").str.contains(_OF_A_LAUNCHER))["file"],
    }
    rank = pl.coalesce("rank", pl.when(~pl.col("file").is_in(list(of_nodes))).then(own))
    return {name: rows.with_columns(rank=rank) for name, rows in tables.items()}
