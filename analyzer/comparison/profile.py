"""What is compared of a run. It is small, and plain enough to be kept."""

from dataclasses import dataclass, replace

import polars as pl

from stallscope.analyzer.diagnosis.judgement import Judged
from stallscope.analyzer.result import Diagnosis, Pace, RankPace, SlowRank, Timing
from stallscope.analyzer.timing import of_logs
from stallscope.analyzer.timing.model import StepTimes
from stallscope.analyzer.timing.pace import Paced

_TRIMMED_SHARE = 0.05
_FEWEST_TO_TRIM = 5
_UNMEASURED_NOISE = 0.05  # of a step, where too few show it
_BUSY_PERCENT = 50  # an idle GPU lowers its clocks


@dataclass(frozen=True)
class Speed:
    pace: Pace  # its ranks' means are of the same steps as `mean_ms`
    mean_ms: float  # with the few longest and shortest steps clipped: a median would hide a pause on every third
    error_ms: float  # its standard error
    steps: tuple[int, ...]  # for the chart
    step_ms: tuple[float, ...]


@dataclass(frozen=True)
class Profile:
    speeds: tuple[Speed, ...]  # the most exact first
    why_no_speed: str | None
    latency_ms: float | None  # of Horovod's negotiations
    cache_hides_ranks: bool
    transports: tuple[str, ...]
    versions: dict[str, str]
    hosts: tuple[str, ...]
    gpu_models: tuple[str, ...]
    lowest_clock_mhz: float | None
    world_size: int | None


def of(job: Judged, diagnosis: Diagnosis) -> Profile:
    measured, paced, run = job.case.facts.measured, job.case.facts.paced, job.output.run
    timing, hosts, traces = measured.timing if measured else None, diagnosis.topology.hosts, run.table("profiles")
    versions: dict[str, set[str | None]] = {
        "driver": {host.driver for host in hosts},
        "CUDA": {host.cuda for host in hosts},
        "NCCL": {(e.detail or "").partition("+")[0] for e in job.output.events.about("nccl-version")}
        | {*traces["nccl"]},
    }
    busy = run.scan("gpus").filter(pl.col("utilization").fill_null(100) >= _BUSY_PERCENT)
    clocks = busy.group_by("file", "host", "index", "bus_id").agg(pl.col("sm_clock_mhz").median())
    return Profile(
        speeds=tuple(_speed(times, paced, timing) for times in paced.sources) if paced else (),
        why_no_speed=None if paced else of_logs.why_not(job.output.progress.training.current),
        latency_ms=timing.latency.p50_ms if timing and timing.latency else None,
        cache_hides_ranks=bool(measured and measured.hidden),
        transports=tuple(sorted({transport for host in hosts for transport in host.transports})),
        versions={name: listed for name, seen in versions.items() if (listed := ", ".join(sorted(filter(None, seen))))},
        hosts=tuple(sorted(host.name for host in hosts if host.name)),
        gpu_models=tuple(sorted(set(traces["gpu"].drop_nulls()) or {gpu.name for gpu in diagnosis.gpus if gpu.name})),
        lowest_clock_mhz=clocks.select(pl.col("sm_clock_mhz").min()).collect().item(),
        world_size=diagnosis.job.world_size,
    )


def _speed(times: StepTimes, paced: Paced, timing: Timing | None) -> Speed:
    """The few longest and shortest steps are replaced by the nearest one, for the phases as for the whole step."""
    ordered = times.by_step.sort("step_ms", "step")
    count = ordered.height
    trimmed = max(1, int(_TRIMMED_SHARE * count)) if count >= _FEWEST_TO_TRIM else 0
    clipped = ordered.select(pl.col("step", "step_ms").gather(pl.int_range(count).clip(trimmed, count - trimmed - 1)))
    rows = clipped.select("step").join(times.rows, on="step", maintain_order="left_right")
    pace = (paced if times is paced.times else Paced([times])).reported
    pace = replace(pace, ranks=Paced([StepTimes(times.source, rows)]).reported.ranks)
    if times.source == "timeline" and timing:
        pace = _with_horovods_figures(pace, timing)
    lengths, points = clipped["step_ms"], times.slowest_steps()
    mean = lengths.to_frame().mean().item()
    if count < _FEWEST_TO_TRIM:
        error = max(_UNMEASURED_NOISE * mean, (lengths[-1] - lengths[0]) / 2)
    else:
        error = lengths.to_frame().std().item() * count**0.5 / (count - 2 * trimmed)
    return Speed(pace, mean, error, tuple(points["step"]), tuple(points["step_ms"].round(2)))


def _with_horovods_figures(pace: Pace, timing: Timing) -> Pace:
    """A timeline shows the transfer, which is the same for all ranks. Its late ranks come from the ticks."""
    transfer = timing.split.transfer_ms + timing.split.copying_ms + timing.split.queueing_ms

    def with_the_transfer(rank: RankPace) -> RankPace:
        own = rank.phases_ms["other"]
        return replace(
            rank, phases_ms=rank.phases_ms | {"transfer": min(own, transfer), "other": max(0, own - transfer)}
        )

    late = (
        SlowRank(r.rank, r.pattern, r.period_steps, 0, r.late_steps, r.cost_ms, "other", r.share_of_run)
        for r in timing.ranks
        if r.rank in timing.late_ranks
    )
    return replace(pace, steps=timing.steps, ranks=tuple(map(with_the_transfer, pace.ranks)), slow_ranks=tuple(late))
