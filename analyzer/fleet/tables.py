"""The tables of a whole store, and a row for each run's verdict."""

from collections.abc import Iterable
from dataclasses import asdict, replace
from pathlib import Path

import polars as pl

from stallscope.analyzer.fleet import kept
from stallscope.analyzer.fleet.failures import Failure, attempt
from stallscope.analyzer.fleet.kept import Kept
from stallscope.analyzer.fleet.records import Record
from stallscope.analyzer.result import Diagnosis

_TEXT, _NUMBER = pl.String(), pl.Float64()
VERDICTS = pl.Schema(
    {
        **dict.fromkeys(["run", "name", "state", "outcome", "cause", "kind", "confidence", "action"], _TEXT),
        **dict.fromkeys(["fingerprint", "signature", "summary"], _TEXT),
        "culprit_ranks": pl.List(pl.Int32),
        "culprit_hosts": pl.List(pl.String),
        **dict.fromkeys(["job_id", "job_name", "user"], _TEXT),
        "hosts": pl.List(pl.String),
        "gpus": pl.Int64(),
        **dict.fromkeys(["started", "ended"], _TEXT),
        **dict.fromkeys(["elapsed_seconds", "hung_seconds", "seconds_since_checkpoint", "gpu_hours"], _NUMBER),
        "error": _TEXT,
    }
)


def verdicts(runs: Iterable[Kept]) -> pl.DataFrame:
    return pl.DataFrame([{name: row.get(name) for name in VERDICTS} for row in map(_row, runs)], schema=VERDICTS)


def _row(run: Kept) -> dict[str, object]:
    known: dict[str, object] = {"run": run.id, "name": run.name, "error": run.problem}
    if record := run.record:
        job = asdict(record.accounting)
        return vars(record) | job | {"job_name": job["name"], "state": record.state} | known
    return known


def of_store(folders: Iterable[Path]) -> pl.DataFrame:
    return verdicts(map(_with_its_record, folders))


def of_one(diagnosis: Diagnosis, folder: Path | None, name: str) -> pl.DataFrame:
    own = kept.read(folder) if folder else Kept(Path(name), "")
    return verdicts([replace(own, record=Record.of(diagnosis), problem=None)])


def _with_its_record(folder: Path) -> Kept:
    run = kept.read(folder)
    if run.record or run.problem:
        return run
    report = attempt(kept.analysed, folder)
    return (
        replace(run, problem=report.error)
        if isinstance(report, Failure)
        else replace(run, record=Record.of(report.diagnosis))
    )
