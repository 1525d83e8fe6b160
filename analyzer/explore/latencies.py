"""Each timeline's steps, its process sets' tensors, and the distribution of its negotiation latency."""

import polars as pl

from stallscope.analyzer.diagnosis.judgement import Judged
from stallscope.analyzer.explore.model import LatencyBin, TimelineDetails
from stallscope.analyzer.records.timeline_end import origin_of, read_end
from stallscope.analyzer.result import Diagnosis
from stallscope.analyzer.runs.store import Run
from stallscope.analyzer.timing.measure import measure

_BINS_PER_DECADE = 10


def of_timelines(job: Judged, diagnosis: Diagnosis) -> tuple[TimelineDetails, ...]:
    """In the order of the diagnosis's timelines."""
    totals = job.output.run.table("timelines").sort("file").select("file", "last_ts").rows()
    found = []
    for (file, last_ts), timeline in zip(totals, diagnosis.timelines, strict=True):
        warm_up_us = timeline.timing.warm_up_seconds * 1e6 if timeline.timing else 0
        begin = origin_of(job.output.run, file)
        bins = _bins(job, file, begin + warm_up_us)
        judged = job.output.timeline if job.output.timeline and job.output.timeline.file == file else None
        end = judged or read_end(job.output.run, file)
        measured = job.case.facts.measured if judged else measure(job.output.run, file, end.size)
        steps = tuple(measured.steps.ends / 1e6) if measured else ()
        in_sets = _of_process_sets(job.output.run, file, end.size) if end.has_process_sets else ()
        found.append(TimelineDetails(file, timeline.file, begin / 1e6, (last_ts or 0) / 1e6, bins, steps, in_sets))
    return tuple(found)


def _of_process_sets(run: Run, file: int, size: int | None) -> tuple[int, ...]:
    """The tensors that were never negotiated by the whole job."""
    most = run.scan("ticks").filter(file=file).group_by("tensor", "begin").len().group_by("tensor").max()
    return tuple(most.filter(pl.col("len") < size).collect(engine="streaming")["tensor"].sort())


def _bins(job: Judged, file: int, warm_up_us: float) -> tuple[LatencyBin, ...]:
    counts = (
        job.output.run.scan("spans")
        .filter(pl.col("file") == file, pl.col("name").str.starts_with("NEGOTIATE_"), pl.col("end") > warm_up_us)
        .group_by(bin=((pl.col("end") - pl.col("begin")).clip(1).log10() * _BINS_PER_DECADE).floor())
        .len()
        .sort("bin")
    )
    return tuple(
        LatencyBin(10 ** (number / _BINS_PER_DECADE - 3), 10 ** ((number + 1) / _BINS_PER_DECADE - 3), count)
        for number, count in counts.collect(engine="streaming").iter_rows()
    )
