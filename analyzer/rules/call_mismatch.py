"""PyTorch's ranks made different calls at one position in a group, or all wait in the same one."""

from collections.abc import Iterator

from stallscope.analyzer import wording
from stallscope.analyzer.blame.standoff import Side
from stallscope.analyzer.facts.job import Job
from stallscope.analyzer.rules import advice
from stallscope.analyzer.rules.claims import Cited, Claim

_SHOW_THE_CALLS = "Rerun with TORCH_DISTRIBUTED_DEBUG=DETAIL, which raises at the first call that differs."


def find(job: Job) -> Iterator[Claim]:
    standoff = job.hang.standoff if job.hang and job.hang.source == "calls" else None
    if not job.hang or not standoff or not standoff.sides:
        return
    shown = standoff.sides[:2] + standoff.sides[2:][-1:]
    calls = [wait.call for side in shown for wait in side.waits[:1] if wait.call]
    is_one_position = len({(call.group, call.sequence) for call in calls}) == 1
    only_sizes = is_one_position and len({call.op for call in calls}) == 1
    told = "; ".join(_waits_in(side, only_sizes) for side in shown)
    lead = (
        "The ranks called one collective with different sizes"
        if only_sizes
        else "The ranks took different paths and block each other"
    )
    barrier = " An allreduce of 1 element is often a barrier." * (only_sizes and any(c.sizes == "1" for c in calls))
    yield Claim(
        cause="shape-mismatch" if only_sizes else "collective-mismatch",
        kind="different-sizes" if only_sizes else "different-collectives" if is_one_position else "out-of-step",
        summary=f"{lead}: {told}.{barrier}",
        evidence=tuple(Cited(side.waits[0].place, f"called by {wording.name_ranks(side.ranks)}") for side in shown),
        confidence="high"
        if is_one_position and standoff.is_whole
        else "medium"
        if len(standoff.sides) < 3 or is_one_position
        else "low",
        ranks=standoff.odd_ones_out,
        advice=(_SHOW_THE_CALLS,),
        otherwise="consequence",
        is_hang=True,
    )


def _waits_in(side: Side, with_sizes: bool) -> str:
    wait = side.waits[0]
    sizes = f" with {wait.call.sizes}" if with_sizes and wait.call else ""
    return f"{wording.name_ranks(side.ranks)} waited in {wait.tensor}{sizes}"


def in_the_first_collective(job: Job) -> Iterator[Claim]:
    """Nobody is late and nothing differs, and no data has ever moved."""
    standoff = job.hang.standoff if job.hang and job.hang.source == "calls" else None
    if (
        not standoff
        or standoff.absent
        or len(standoff.waits) != 1
        or standoff.waiting != job.ranks
        or len(job.ranks) < 2
    ):
        return
    wait = standoff.waits[0]
    if wait.call and wait.call.sequence == 1 and not job.progress.began_before(wait.place):
        is_one_host = len(job.processes.hosts) == 1
        yield Claim(
            cause="topology" if is_one_host else "network-config",
            kind="first-collective",
            summary=(
                f"{'All ranks' if job.world_size else wording.capitalized(wording.name_ranks(job.ranks))} timed out in "
                f"the very first collective, {wait.tensor}. None was late, so the transport never moved data."
            ),
            evidence=(Cited(wait.place, "the first collective"),),
            confidence="medium" if job.world_size else "low",
            advice=(
                "Try NCCL_P2P_DISABLE=1 within a host, and NCCL_IB_DISABLE=1 between hosts, to see which "
                "path is broken.",
                advice.NCCL_DEBUG,
            ),
            is_hang=True,
        )
