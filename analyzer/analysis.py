"""From a run's tables to its Diagnosis."""

from collections import defaultdict
from dataclasses import dataclass
from itertools import pairwise

import polars as pl

from stallscope.analyzer.comparison import baseline
from stallscope.analyzer.diagnosis import clues, story, verdict
from stallscope.analyzer.explore import gather
from stallscope.analyzer.explore.model import Details
from stallscope.analyzer.facts import host_map
from stallscope.analyzer.facts.job import Job
from stallscope.analyzer.printed.copies import without_copies
from stallscope.analyzer.printed.rotation import Rotation
from stallscope.analyzer.printed.timeline_end import read_end
from stallscope.analyzer.result import SCHEMA_VERSION, Diagnosis, Input, Problem, Stalls, Timeline, Timing
from stallscope.analyzer.runs.store import Run
from stallscope.analyzer.timing.measure import measure
from stallscope.analyzer.who.attempts import Attempts

_KIND_OF_TABLE = {
    "waits": "horovod",
    "timelines": "timeline",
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
_SMALL_TABLES = ("events", "waits", "stacks", "activity", "communicators", "interfaces", "links", "rings")
_SMI_MESSAGES = "no-device|gpu-lost|nvml|no-driver|inforom"


@dataclass(frozen=True)
class Examination:
    diagnosis: Diagnosis
    details: Details


def analyse(run: Run, good: baseline.Profile | None = None) -> Diagnosis:
    """To compare with a `good` run, both must have kept their lines."""
    return _diagnosis(run, _judge(run), good)


def profile(run: Run) -> baseline.Profile:
    judged = _judge(run)
    return baseline.profile(verdict.explaining_the_end(judged).job, _diagnosis(run, judged, None))


def examine(run: Run, good: baseline.Profile | None = None) -> Examination:
    """With what the charts need."""
    judged = _judge(run)
    diagnosis = _diagnosis(run, judged, good)
    return Examination(diagnosis, gather(verdict.explaining_the_end(judged), diagnosis))


def _judge(run: Run) -> list[verdict.Judged]:
    callers = run.scan("collectives").group_by("file", "host", "pid", "rank", "size").agg(pl.col("line").max())
    tables = {
        "callers": callers.collect(engine="streaming").sort("file", "line"),
        "calls": run.scan("calls").filter(pl.col("line").is_not_null()).collect(),
        **{name: run.table(name) for name in _SMALL_TABLES},
    }
    rotation = Rotation(dict(run.table("files").select("file", "name").iter_rows()), tables["activity"])
    tables = {name: rotation.joined(rows) for name, rows in tables.items()}
    tables["events"] = without_copies(tables["events"], "message", "text")
    tables["waits"] = without_copies(tables["waits"], "time", "listed", "ranks", "tensors")
    attempts = Attempts(tables, run.table("files"))
    jobs = [Job(run, tables, rotation, attempts, attempt) for attempt in range(len(attempts.starts))]
    for earlier, later in pairwise(jobs):
        later.follow(earlier)
    return [verdict.judge(job) for job in jobs]


def _diagnosis(run: Run, judged: list[verdict.Judged], good: baseline.Profile | None) -> Diagnosis:
    jobs, chosen = [each.job for each in judged], verdict.explaining_the_end(judged)
    warnings = [warning for job in jobs for warning in job.warnings.all]
    diagnosis = Diagnosis(
        schema_version=SCHEMA_VERSION,
        verdict=verdict.to_verdict(chosen),
        findings=verdict.to_findings(judged, chosen),
        clues=clues.gather(chosen.job, chosen.root),
        job=chosen.attempt,
        attempts=tuple(each.attempt for each in judged),
        stalls=Stalls(tuple(sorted(frozenset().union(*(warning.missing for warning in warnings)))), len(warnings)),
        timelines=_timelines(run, jobs[-1]),
        gpus=tuple(gpu.reported for gpu in chosen.job.gpus.all),
        topology=host_map.topology(chosen.job),
        story=story.tell(chosen.job, chosen.root),
        inputs=inputs(run),
    )
    return baseline.compared(diagnosis, baseline.profile(chosen.job, diagnosis), good) if good else diagnosis


def _timelines(run: Run, job: Job) -> tuple[Timeline, ...]:
    if not run.has("timelines"):
        return ()
    tensors = dict(run.table("tensors").group_by("file").agg(pl.col("name").n_unique()).iter_rows())
    is_open = pl.col("end").is_null() & pl.col("name").str.starts_with("NEGOTIATE_")
    still_open = dict(run.scan("spans").filter(is_open).group_by("file").len().collect().iter_rows())
    return tuple(
        Timeline(job.files[file], tensors.get(file, 0), events, still_open.get(file, 0), _timing(job, file))
        for file, events in run.table("timelines").select("file", "events").sort("file").iter_rows()
    )


def _timing(job: Job, file: int) -> Timing | None:
    is_judged = job.timeline is not None and job.timeline.file == file
    measured = job.measured if is_judged else measure(job.run, file, read_end(job.run, file).size)
    return measured.timing if measured else None


def inputs(run: Run) -> tuple[Input, ...]:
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
    for file, line, text in (
        run.table("problems").drop("lost").unique(["file", "problem"], keep="first", maintain_order=True).iter_rows()
    ):
        problems[file].append(Problem(line, text))
    unchecked = run.scan("events").filter(message == "collector.not-checked").select("file", "line", "detail")
    for file, line, detail in unchecked.collect().iter_rows():
        problems[file].append(Problem(line, f"not checked: {detail}"))
    return tuple(
        Input(name, tuple(sorted(kinds[file] or ["text"] * readable)), tuple(problems[file]))
        for file, name, readable in run.table("files").iter_rows()
    )
