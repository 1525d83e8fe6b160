"""NCCL's COLL lines show that ranks made different calls. They are compared by position: opCount is unreliable."""

from collections import defaultdict
from collections.abc import Iterator

import polars as pl

from stallscope.analyzer import wording
from stallscope.analyzer.facts.job import Job
from stallscope.analyzer.printed.places import Place, short_host
from stallscope.analyzer.rules.claims import Cited, Claim

_CALLER = ["file", "host", "pid", "rank", "comm"]
_CALL = ["op", "count", "datatype"]
_MOST_COMPARED = 8


def find(job: Job) -> Iterator[Claim]:
    if job.finish or job.attempt or not job.world_size or not job.run.has("collectives"):
        return
    calls = job.run.scan("collectives").filter(
        (pl.col("size") == job.world_size) & ~pl.col("op").is_in(["Send", "Recv"])
    )
    # Callers with the same calls have the same digest, so only one of each is read in full.
    digest = (pl.struct(_CALL).hash() % (1 << 32)).sum()
    callers = calls.group_by(_CALLER).agg(digest=digest, first=pl.col("op_count").min()).collect(engine="streaming")
    callers = callers.sort(_CALLER).unique(["host", "pid", "rank", "comm"], keep="first", maintain_order=True)
    # An excerpt starts anywhere, and several communicators of one size cannot be told apart.
    if callers["digest"].n_unique() < 2 or callers["first"].max() != 0 or callers.height > job.world_size:
        return
    groups = sorted(callers.partition_by("digest", maintain_order=True), key=len, reverse=True)[:_MOST_COMPARED]
    sequences = [
        calls.join(group.head(1).lazy(), on=_CALLER, how="semi", nulls_equal=True).sort("line").collect()
        for group in groups
    ]
    position = _first_difference(sequences)
    if position is None:
        yield from _behind(job, groups, sequences)
        return
    by_call: dict[tuple[object, ...], list[int]] = defaultdict(list)
    for number, sequence in enumerate(sequences):
        if position < sequence.height:
            by_call[sequence.select(_CALL).row(position)].append(number)
    sides = sorted(by_call.values(), key=lambda side: sum(groups[number].height for number in side))
    odd, usual = (frozenset().union(*(_ranks(job, groups[n]) for n in side)) for side in (sides[0], sides[-1]))
    theirs, ours = sequences[sides[0][0]], sequences[sides[-1][0]]
    same_operation = theirs["op"][position] == ours["op"][position]
    yield Claim(
        cause="shape-mismatch" if same_operation else "collective-mismatch",
        kind="nccl-calls",
        summary=(
            f"Call {position + 1} differs between ranks: {_describe(theirs, position)} on {job.describe(odd)}, but "
            f"{_describe(ours, position)} on {job.describe(usual)}."
        ),
        evidence=(_cited(theirs, position), _cited(ours, position)),
        ranks=odd if len(odd) < len(usual) else frozenset(),
        is_hang=True,
    )


def _first_difference(sequences: list[pl.DataFrame]) -> int | None:
    longest = max(sequences, key=len).select(pl.struct(_CALL)).to_series()
    differences = [
        (own.select(pl.struct(_CALL)).to_series() != longest.head(own.height)).arg_true() for own in sequences
    ]
    return min((int(found[0]) for found in differences if len(found)), default=None)


def _behind(job: Job, groups: list[pl.DataFrame], sequences: list[pl.DataFrame]) -> Iterator[Claim]:
    """All others enqueued the same last call. NCCL does not flush, so this alone is only a lead."""
    late = _ranks(job, groups[-1])
    if len(groups) == 2 and late and groups[0].height > 2 * len(late) and sequences[1].height < sequences[0].height:
        timed_out = any(event.topic == "timeout" for event in job.victims)
        yield Claim(
            cause="straggler",
            kind="stuck",
            summary=(
                f"{wording.capitalized(job.describe(late))} made {wording.counted(sequences[1].height, 'NCCL call')}, "
                f"and every other rank {sequences[0].height:,}."
            ),
            evidence=(_cited(sequences[1], -1), _cited(sequences[0], -1)),
            confidence="low",
            ranks=late,
            role="root-cause" if timed_out or job.stop else "contributing",
            otherwise="contributing",
            is_hang=True,
        )


def _ranks(job: Job, callers: pl.DataFrame) -> frozenset[int]:
    ranks = set()
    for host, pid, tag in callers.select("host", "pid", "rank").iter_rows():
        process = job.processes.with_pid(pid, short_host(host))
        ranks.add(process.rank if process else tag)
    return frozenset(rank for rank in ranks if rank is not None)


def _describe(sequence: pl.DataFrame, position: int) -> str:
    return (
        f"{sequence['op'][position]} of {sequence['count'][position]:,} elements of type "
        f"{sequence['datatype'][position]}"
    )


def _cited(sequence: pl.DataFrame, position: int) -> Cited:
    row = sequence.row(position, named=True)
    return Cited(
        Place(row["file"], row["line"], f"…{row['op']}: opCount {row['op_count']:x}…"), _describe(sequence, position)
    )
