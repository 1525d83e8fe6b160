"""Each file of the input: what was found in it, and what could not be read."""

from collections import defaultdict

import polars as pl

from stallscope.analyzer.catalogue import checked
from stallscope.analyzer.result import Input, Problem, Trace
from stallscope.analyzer.runs.store import Run
from stallscope.parsers.masking import masked

_KIND_OF_TABLE = {
    "waits": "horovod",
    "timelines": "timeline",
    "profiles": "profile",
    "dumps": "flight-recorder",
    "stacks": "stacks",
    **dict.fromkeys(["communicators", "links", "interfaces", "collectives"], "nccl"),
    **dict.fromkeys(["gpus", "gpu_processes", "gpu_alerts", "topology"], "nvidia-smi"),
}
_KIND_OF_MESSAGES = {
    "horovod": "horovod",
    "nccl": "nccl",
    "kernel": "kernel",
    "collector": "collect",
    "launchers": "launcher",
    "python": "python",
    "pytorch": "pytorch",
    "torchrun": "launcher",
    "cluster": "cluster",
}
_SMI_MESSAGES = "no-device|gpu-lost|nvml|no-driver|inforom"


def of_run(run: Run) -> tuple[Input, ...]:
    kinds: dict[int, set[str]] = defaultdict(set)
    for table, kind in _KIND_OF_TABLE.items():
        for file in run.scan(table).select(pl.col("file").unique()).collect()["file"] if run.has(table) else ():
            kinds[file].add(kind)
    message = pl.col("message")
    kind_of_message = message.str.extract("^[a-z]+", 0).replace_strict(_KIND_OF_MESSAGES, default=None)
    source = (
        pl.when(message.str.contains(rf"^kernel\.(?:{_SMI_MESSAGES})"))
        .then(pl.lit("nvidia-smi"))
        .otherwise(kind_of_message)
    )
    for file, kind in run.scan("events").select("file", kind=source).drop_nulls().unique().collect().iter_rows():
        kinds[file].add(kind)
    problems: dict[int, list[Problem]] = defaultdict(list)
    rows = run.table("problems").unique(["file", "problem"], keep="first", maintain_order=True)
    rows = rows.sort("file", "line", "problem", nulls_last=True)  # whichever was found first
    for file, line, text in rows.select("file", "line", "problem").iter_rows():
        problems[file].append(Problem(line, masked(text)))
    unchecked = (
        run.scan("events").filter(message.is_in(checked("collector.not-checked"))).select("file", "line", "detail")
    )
    for file, line, detail in unchecked.collect().iter_rows():
        problems[file].append(Problem(line, masked(f"not checked: {detail}")))
    whole = set(rows.filter(~pl.col("lost").any().over("file"), pl.col("lost").is_not_null())["file"])
    return tuple(
        Input(
            name,
            tuple(sorted(kinds[file] or ["text"] * readable)),
            tuple(problems[file]),
            not readable and file in whole,
        )
        for file, name, readable in run.table("files").iter_rows()
    )


def traces(run: Run) -> tuple[Trace, ...]:
    if not run.has("profiles"):
        return ()
    events, category = pl.col("events"), pl.col("category")
    counted = {"steps": ["step"], "kernels": ["kernel", "collective kernel"], "nccl_kernels": ["collective kernel"]}
    counts = (
        run.table("profile_counts")
        .group_by("file")
        .agg(events.sum(), **{name: events.filter(category.is_in(own)).sum() for name, own in counted.items()})
    )
    rows = run.table("profiles").join(counts, on="file").join(run.table("files"), on="file").sort("file")
    return tuple(Trace(*row) for row in rows.select("name", "rank", "world_size", "events", *counted).iter_rows())
