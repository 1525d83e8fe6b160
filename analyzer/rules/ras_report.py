"""NCCL's RAS report shows a rank behind the others, or a process that no longer answers."""

from collections import Counter
from collections.abc import Iterator

from stallscope.analyzer import wording
from stallscope.analyzer.facts.job import Job
from stallscope.analyzer.printed.events import Event
from stallscope.analyzer.rules import advice
from stallscope.analyzer.rules.claims import Cited, Claim
from stallscope.analyzer.who import peers

_LINES_IN_A_BLOCK = 12


def find(job: Job) -> Iterator[Claim]:
    if job.finish or not (lines := job.on("ras")):
        return
    headings = [event for event in lines if event.message.id == "cluster.ras-dead"]
    gone = [e for e in lines if e.message.id == "cluster.ras-process" and any(_is_near(h, e) for h in headings)]
    if gone:
        ranks, hosts = _whose(job, gone, by_number=False)
        who = job.describe(ranks) if ranks else f"process {gone[0].detail}"
        yield Claim(
            cause="straggler",
            kind="unresponsive",
            summary=f"By NCCL's RAS report, {who} no longer answers: it is dead, frozen, or cut off.",
            evidence=(Cited(headings[0].place), Cited(gone[0].place)),
            ranks=ranks,
            hosts=hosts,
            advice=(advice.COLLECT,),
            action="collect",
            otherwise="contributing",
            usual_advice=False,
            is_hang=True,
        )
    else:
        yield from _behind(job, [event for event in lines if event.message.id == "cluster.ras-count"])


def _behind(job: Job, counts: list[Event]) -> Iterator[Claim]:
    pairs = [
        (crowd, own)
        for crowd in counts
        for own in counts
        if crowd.size and own.ranks and _is_near(crowd, own) and int(own.code or 0) < int(crowd.code or 0)
    ]
    if not pairs:
        return
    # A running job's counts differ a little too. They mean something when they stay, or when the job is known to hang.
    repeats = Counter((own.detail, own.code) for own in {own for _, own in pairs})
    stuck = [(crowd, own) for crowd, own in pairs if repeats[own.detail, own.code] > 1]
    crowd, first = (stuck or pairs)[0]
    late = [own for _, own in stuck or pairs]
    is_world = job.world_size in (None, (crowd.size or 0) + len({own.detail for own in late}))
    ranks, hosts = _whose(job, late, by_number=is_world and len({each.size for each, _ in pairs}) == 1)
    who = job.describe(ranks) if ranks else f"process {first.detail}"
    doubt = (
        " Two reports agree." if stuck else "" if job.has_failed_or_hung else " That is also normal in a running job."
    )
    yield Claim(
        cause="straggler",
        kind="stuck",
        summary=(
            f"By NCCL's RAS report, {who} had launched {first.code or 'no'} operations, and "
            f"{wording.counted(crowd.size or 0, 'other')} {crowd.code}.{doubt}"
        ),
        evidence=(Cited(first.place), Cited(crowd.place)),
        confidence="medium" if stuck else "low",
        ranks=ranks,
        hosts=hosts,
        advice=(advice.dump_stacks(job, ranks),)
        if stuck
        else ("Run `ncclras` again, and see whether the counts moved.",),
        role="root-cause" if stuck or job.has_failed_or_hung else "contributing",
        otherwise="contributing",
        usual_advice=False,
        is_hang=True,
    )


def _is_near(above: Event, below: Event) -> bool:
    return (
        above.place.file == below.place.file
        and 0 < (below.place.line or 0) - (above.place.line or 0) <= _LINES_IN_A_BLOCK
    )


def _whose(job: Job, lines: list[Event], by_number: bool) -> tuple[frozenset[int], tuple[str, ...]]:
    """RAS numbers ranks within a communicator, so the pid is surer."""
    known, ranks, hosts = peers.hosts_by_address(job), set[int](), set[str]()
    for line in lines:
        pid, _, address = (line.detail or "").partition(" on node ")
        process = job.processes.with_pid(int(pid[:10] or 0), known.get(address))
        ranks |= {process.rank} if process and process.rank is not None else line.ranks if by_number else set()
        hosts |= {process.host if process and process.host else peers.host_of(address, known)} - {""}
    return frozenset(ranks), tuple(sorted(hosts))
