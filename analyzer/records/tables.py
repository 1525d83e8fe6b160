"""The small tables of a run, with rotated logs joined and copies left out."""

import polars as pl

from stallscope.analyzer.catalogue import checked
from stallscope.analyzer.records import host_names, periodic_dumps
from stallscope.analyzer.records.copies import without_copies
from stallscope.analyzer.records.file_ranks import with_ranks_of_files
from stallscope.analyzer.records.rotation import Rotation
from stallscope.analyzer.records.secrets import without_secrets
from stallscope.analyzer.runs.store import Run
from stallscope.parsers.formats.pytorch.ranks import log_folder
from stallscope.parsers.lines.activity import OF_A_SERIES

_SMALL = ("events", "waits", "stacks", "communicators", "interfaces", "links", "rings")
_APART = ("series", "opening", "start-up")
JOB_RECORDS = ("cluster.slurm-record", "cluster.slurm-variable", "cluster.pod-record")  # no evidence of any fault


def small_tables(run: Run) -> tuple[dict[str, pl.DataFrame], Rotation]:
    callers = run.scan("collectives").group_by("file", "host", "pid", "rank", "size").agg(pl.col("line").max())
    tables = {
        "callers": callers.collect(engine="streaming").sort("file", "line"),
        "calls": run.scan("calls").filter(pl.col("line").is_not_null()).collect(),
        "activity": run.table("activity").filter(~pl.col("mark").is_in(_APART)),
        **{name: run.table(name) for name in _SMALL},
    }
    rotation = Rotation(dict(run.table("files").select("file", "name").iter_rows()), tables["activity"])
    tables |= {mark: run.table("activity").filter(mark=mark) for mark in ("opening", "start-up")}
    tables["series"] = run.table("activity").filter(pl.col("mark").is_in(OF_A_SERIES))
    if (are_records := tables["events"]["message"].is_in(checked(*JOB_RECORDS))).any():  # a filter makes a copy
        tables["events"] = tables["events"].filter(~are_records)
    if dumps := periodic_dumps.files(rotation.names):  # their `Error: 404` is an HTTP status, and no rank's error
        is_printed = ~pl.col("file").is_in(dumps)
        tables |= {name: rows.filter(is_printed) for name, rows in tables.items() if name != "stacks"}
    tables = {name: rotation.joined(rows) for name, rows in without_secrets(tables).items()}
    tables = host_names.without_torn_names(host_names.without_glued_text(tables))
    tables["events"] = host_names.with_one_host_each(tables["events"])
    tables = with_ranks_of_files(tables, rotation.names)
    of_hosts = [message.id for message in run.rules.messages.values() if message.role == "host"]
    of_hosts += checked("cluster.ras-count", "ras.status")  # that two reports agree is the point
    of_one_process = tables["stacks"].filter(pl.col("raised").is_null())["file"]
    alike = pl.concat([tables["events"].filter(pl.col("message").is_in(of_hosts))["file"], of_one_process])
    attempts = {file: at[0] for file, name in rotation.names.items() if (at := log_folder(name))}
    return without_copies(tables, alike, list(attempts) if len(set(attempts.values())) > 1 else []), rotation
