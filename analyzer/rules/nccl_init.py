"""NCCL's set-up began and never ended. The suspects are the members that never began it."""

from collections.abc import Iterator

import polars as pl

from stallscope.analyzer import wording
from stallscope.analyzer.facts.job import Job
from stallscope.analyzer.printed.places import Place
from stallscope.analyzer.rules import advice
from stallscope.analyzer.rules.claims import Cited, Claim
from stallscope.analyzer.rules.host_differences import LOCAL_INTERFACE


def find(job: Job) -> Iterator[Claim]:
    world = job.world_communicator
    if job.finish or job.progress.recent or world.is_empty() or not world["state"].is_in(["start", "seen"]).all():
        return
    first = world.row(0, named=True)
    began = (Cited(Place.of(first), "no COMPLETE line follows, on any rank"),)
    local = job.interfaces.filter(pl.col("interface").str.contains(LOCAL_INTERFACE))
    has_start_lines = (world["state"] == "start").any()
    absent = job.ranks - frozenset(world["comm_rank"])
    if len(job.processes.hosts) > 1 and not local.is_empty():
        row = local.row(0, named=True)
        yield Claim(
            cause="network-config",
            kind="interface",
            summary=(
                f"NCCL never finished connecting, and chose {row['interface']}, which does not lead to other hosts."
            ),
            evidence=(Cited(Place.of(row)), *began),
            advice=(advice.NAME_INTERFACES,),
            is_hang=True,
        )
    elif has_start_lines and absent and 2 * len(absent) <= len(job.ranks):
        yield Claim(
            cause="straggler",
            kind="slow-start",
            summary=(
                f"{wording.capitalized(job.describe(absent))} never began NCCL's set-up, and the others waited in it."
            ),
            evidence=began,
            confidence="low",  # NCCL does not flush its lines, and a rank's log may simply be absent
            ranks=absent,
            advice=(
                f"Check that the input holds the output of {wording.name_ranks(absent)}.",
                advice.dump_stacks(job, absent),
            ),
            usual_advice=False,
            is_hang=True,
        )
    elif has_start_lines:
        summary = f"NCCL's set-up began on {wording.name_ranks(frozenset(world['comm_rank']))} and never finished."
        yield Claim(
            None,
            "init-unfinished",
            summary,
            began,
            role="contributing",
            advice=(f"Suggested: {advice.NAME_INTERFACES}",),
        )
