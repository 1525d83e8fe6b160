"""The records that were kept of all logs become tables. A large job has many, so the work is shared among threads."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import polars as pl

from stallscope.parsers import schema
from stallscope.parsers.formats import nccl, smi, stacks, stall_warnings
from stallscope.parsers.formats.messages import MessagePattern, parse_events
from stallscope.parsers.formats.pytorch import ranks, watchdog
from stallscope.parsers.lines import counters, signs, stamps
from stallscope.parsers.reading.log import PrefilteredPiece
from stallscope.parsers.reading.workers import Workers, threads
from stallscope.parsers.schema import Tables

_ROWS_AT_ONCE = 1 << 15


def tables(
    found: PrefilteredPiece,
    messages: Sequence[MessagePattern],
    names: Mapping[int, str],
    job_of_file: Sequence[int] = (),
) -> Tables:
    with threads() as workers:
        notable, marks = _with_ranks_and_times(workers, found, names, job_of_file)
        counted = workers.executor.submit(counters.with_counters, marks)
        found_tables: Tables = {"events": schema.empty("events")}
        if not notable.is_empty():
            printers = _in_slices(workers, notable.select("job", "prefix", "text"), stamps.with_process)
            notable = notable.with_columns(stamps.mend_glued_hosts(printers.drop("prefix", "text")))
            others = [workers.executor.submit(parse, notable) for parse in (_of_calls_and_stacks, _of_the_set_up)]
            found_tables["events"] = _in_slices(workers, notable, partial(parse_events, messages=messages))
            found_tables |= {name: rows for each in others for name, rows in each.result().items()}
        # The middle of a series has counters alone.
        texts = marks.select(pl.when(pl.col("mark") != "series").then("text"))
        texts = pl.concat([texts, found_tables["events"].select("text")])
        classified = _in_slices(workers, texts, _signs, 8 * _ROWS_AT_ONCE)  # each slice compiles the vocabulary
        found_tables["events"] = found_tables["events"].with_columns(classified[marks.height :])
        return found_tables | {
            "activity": schema.conform("activity", counted.result().with_columns(classified[: marks.height]))
        }


def _with_ranks_and_times(
    workers: Workers, found: PrefilteredPiece, names: Mapping[int, str], job_of_file: Sequence[int]
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The notable records and the marks. These are told from both at once, with no copy of their other columns."""
    kept = pl.concat(rows.select("file", "rank", "prefix", "text") for rows in (found.notable, found.marks))
    kept = kept.with_columns(job=pl.Series(job_of_file).gather(kept["file"]) if job_of_file else 0)
    kept = _in_slices(workers, stamps.with_year(ranks.with_global_ranks(kept, names)), stamps.with_time)
    height = found.notable.height
    return found.notable.with_columns(kept[:height]), found.marks.with_columns(kept[height:])


def _in_slices(
    workers: Workers, rows: pl.DataFrame, parse: Callable[[pl.DataFrame], pl.DataFrame], size: int = _ROWS_AT_ONCE
) -> pl.DataFrame:
    """For what looks at one row at a time."""
    starts = range(0, max(1, rows.height), size)
    return pl.concat(workers.in_order(partial(parse, rows.slice(start, size)) for start in starts))


def _signs(rows: pl.DataFrame) -> pl.DataFrame:
    return signs.of_texts(rows["text"]).to_frame()


def _of_calls_and_stacks(notable: pl.DataFrame) -> Tables:
    return {
        "waits": stall_warnings.parse_waits(notable),
        "calls": watchdog.parse_calls(notable),
        "stacks": stacks.parse_frames(notable),
    }


def _of_the_set_up(notable: pl.DataFrame) -> Tables:
    return nccl.parse_setup(notable) | smi.parse_snapshots(notable)
