"""Where each process stood, by collected stacks."""

import polars as pl
from msgspec.structs import replace

from stallscope.analyzer.identity.machines import host_in_name
from stallscope.analyzer.identity.roster import Roster
from stallscope.analyzer.records import periodic_dumps
from stallscope.analyzer.records.frames import CallStack, Frame, frames_in, stack_of, threads_of_ranks
from stallscope.analyzer.records.locations import short_host
from stallscope.analyzer.records.output import Output


def collected(output: Output, roster: Roster, at_a_crash: bool = False) -> list[CallStack]:
    """Each process's latest. A crash prints stacks too, of processes that need not be waiting."""
    crashed = [event.location.file for event in output.events.about("signal") if event.says("python-crash")]
    rows = output.tables["stacks"].filter(pl.col("raised").is_null() & (pl.col("file").is_in(crashed) == at_a_crash))
    rows = rows.filter(~pl.col("file").is_in(periodic_dumps.files(output.files.names)))
    return _latest(rows, output, roster)


def periodic(output: Output, roster: Roster, has_waited: bool) -> list[CallStack]:
    """Each rank's latest in the dumps of `torch.distributed.debug`.

    A healthy job writes them too. So unless a rank is known to have waited, they count only if nothing moved.
    """
    rows = output.tables["stacks"].filter(pl.col("raised").is_null())
    files = periodic_dumps.last_two({file: output.files.names[file] for file in rows["file"].unique()})
    stacks = _latest(rows.filter(pl.col("file").is_in(files)), output, roster)
    return stacks if has_waited or all(stack.is_still for stack in stacks) else []


def _latest(rows: pl.DataFrame, output: Output, roster: Roster) -> list[CallStack]:
    latest: dict[object, CallStack] = {}
    before: dict[object, tuple[Frame, ...]] = {}
    for frames in threads_of_ranks(rows):
        first = frames[0]
        host = short_host(first["host"]) or host_in_name(output.files.names[first["file"]], roster.processes.hosts)
        process = roster.processes.with_pid(first["pid"], host)
        stack = stack_of(frames, process.rank if process else first["rank"], process.host if process else host)
        key = (host, first["pid"]) if first["pid"] and (host or process) else stack.rank
        key = (first["file"], first["pid"] or first["thread"]) if key is None else key
        has_moved = key in latest and (latest[key].has_moved or latest[key].where != stack.where)
        latest[key] = replace(stack, has_moved=has_moved, is_still=before.get(key) == frames_in(frames))
        before[key] = frames_in(frames)
    return list(latest.values())
