"""A communicator whose set-up began and never ended, or that some ranks closed before the last step."""

import polars as pl

from stallscope.analyzer import wording
from stallscope.analyzer.evidence.common import Facts
from stallscope.analyzer.evidence.model import Anomaly, Departure, Observation, Reported, Strength, Trait
from stallscope.analyzer.frameworks.nccl.host_differences import LOCAL_INTERFACE
from stallscope.analyzer.records import fields
from stallscope.analyzer.records.locations import Cited, Location
from stallscope.analyzer.records.output import Output


def read(output: Output, facts: Facts, reported: Reported) -> None:
    if not output.tables["communicators"].is_empty():
        reported.traits.add(Trait.IS_CONNECTING)
        _announced_twice(output.tables["communicators"], reported)
    world = output.tables["communicators"].filter(size=facts.roster.world_size or 0)
    if output.progress.recent:
        _closed_early(world, facts, reported)
    elif not world.is_empty() and world["state"].is_in(["start", "seen"]).all():
        _never_completed(world, output, facts, reported)


def _announced_twice(rows: pl.DataFrame, reported: Reported) -> None:
    """Two processes have one rank in one communicator."""
    place = ["id", "comm_rank"]
    rows = rows.filter(state="start").with_columns(id=fields.COMMUNICATOR_ID).drop_nulls([*place, "pid"])
    twice = rows.unique([*place, "host", "pid"], keep="first", maintain_order=True).filter(pl.len().over(place) > 1)
    if twice.height:
        what = f"Two processes joined one communicator as its {wording.name_ranks(frozenset(twice['comm_rank']))}."
        evidence = tuple(Cited(Location.of(row)) for row in twice.sort(place).head(2).rows(named=True))
        step = "Give each node its own node rank, and end any process that is left from an earlier job."
        reported.anomalies.append(
            Anomaly("launch-config", "rank-twice", what, evidence, advice=(step,), effects=("stops-connections",))
        )


def _never_completed(world: pl.DataFrame, output: Output, facts: Facts, reported: Reported) -> None:
    began = (Cited(Location.of(world.row(0, named=True)), "no COMPLETE line follows, on any rank"),)
    local = output.tables["interfaces"].filter(pl.col("interface").str.contains(LOCAL_INTERFACE))
    absent = facts.roster.ranks - frozenset(world["comm_rank"])
    if len(facts.roster.processes.hosts) > 1 and not local.is_empty():
        row = local.row(0, named=True)
        what = f"never finished connecting, and chose {row['interface']}, which does not lead to other hosts"
        evidence = (Cited(Location.of(row)), *began)
        reported.observations.append(
            Observation("interface", frozenset(), what, evidence, Strength.INFERRED, "NCCL", cause="network-config")
        )
    elif not (world["state"] == "start").any():
        return
    elif absent and not facts.roster.are_most(absent):
        # NCCL does not flush its lines, and a rank's log may simply be absent.
        step = f"Check that the input holds the output of {wording.name_ranks(absent)}."
        what = "never started to initialize NCCL, while the other ranks waited there"
        reported.observations.append(Observation("slow-start", absent, what, began, Strength.SUGGESTED, advice=(step,)))
    else:
        what = f"NCCL's initialization began on {wording.name_ranks(frozenset(world['comm_rank']))} and never finished."
        step = "Try setting NCCL_SOCKET_IFNAME to the interface that connects the hosts."
        reported.anomalies.append(Anomaly(None, "init-unfinished", what, began, advice=(step,)))


def _closed_early(world: pl.DataFrame, facts: Facts, reported: Reported) -> None:
    """With no error, while a progress bar stands short of its end."""
    rows = world.filter(pl.col("state").is_in(["destroyed", "aborted"]))
    latest = next(reversed(facts.progress.kinds_where(pl.col("elapsed").is_not_null())), None)
    left = frozenset(rows["comm_rank"])
    if facts.peer_errors or facts.ending.has_failed or not frozenset() < left < facts.roster.ranks:
        return
    if latest and (latest.step or 0) < (latest.total or 0):
        evidence = (
            Cited(Location.of(rows.row(0, named=True)), "a rank exits"),
            Cited(latest.location, "the last step found"),
        )
        reported.departures.append(Departure("finished-first", left, evidence, Strength.SUGGESTED))
