"""An sacct table that comes after its jobs were kept gives each of them its rows."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from stallscope.analyzer.fleet import cache, kept
from stallscope.analyzer.fleet.jobs import digest_of_rows
from stallscope.analyzer.fleet.kept import History, Kept
from stallscope.analyzer.fleet.records import Record
from stallscope.analyzer.jobs.ledger import Ledger
from stallscope.analyzer.runs.ingest import read_into
from stallscope.analyzer.runs.store import RunWriter
from stallscope.parsers.errors import InputError
from stallscope.parsers.intake.job_ids import job_id, possible_id
from stallscope.parsers.intake.locations import Location


def rows_for(run: Kept, ledgers: Sequence[Ledger]) -> Location | None:
    """Its rows, by its id alone: a name such as `train` is that of many jobs in a store."""
    record = run.record
    with suppress(InputError):
        record = record or Record.of(kept.analysed(run.folder).diagnosis)
    ids = (record.accounting.job_id if record else None, job_id(run.origin.name), possible_id(run.origin.name))
    return next(filter(None, (ledger.rows_of(each) for each in ids for ledger in ledgers)), None)


def add_to(store: Path, ledgers: Sequence[Ledger]) -> list[Path]:
    """Add its rows to each run that lacks them, and return all the runs that the tables list."""
    if not ledgers:
        return []
    listed = [(run, rows) for run in History.of(store).current if (rows := rows_for(run, ledgers))]
    for run, rows in listed:
        if run.origin.rows != digest_of_rows(rows):
            with cache.locked(run.folder), RunWriter(store, extending=run.folder) as writer:
                writer.origin = replace(writer.origin, rows=digest_of_rows(rows))
                read_into(writer, [rows], keep_raw=True, on_progress=None)
                writer.keep()
            kept.analysed(run.folder)
    return [run.folder for run, _ in listed]
