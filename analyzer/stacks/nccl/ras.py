"""NCCL's RAS report shows a rank behind the others, or a process that no longer answers."""

from collections import Counter
from collections.abc import Iterator

from stallscope.analyzer import wording
from stallscope.analyzer.facts.common import Facts
from stallscope.analyzer.facts.model import Basis, Reported, Sighting
from stallscope.analyzer.printed.events import Event
from stallscope.analyzer.printed.output import Output
from stallscope.analyzer.printed.places import Cited
from stallscope.analyzer.stacks.nccl import peers
from stallscope.analyzer.who.roster import Roster

_LINES_IN_A_BLOCK = 12


def read(output: Output, facts: Facts, reported: Reported) -> None:
    if output.events.about("ras"):
        known = peers.hosts_by_address(output)
        reported.sightings += list(_gone(output, facts.roster, known)) or _behind(output, facts.roster, known)


def _gone(output: Output, roster: Roster, known: dict[str, str]) -> Iterator[Sighting]:
    headings, listed = output.events.about("cluster.ras-dead"), output.events.about("cluster.ras-process")
    if gone := [line for line in listed if any(each.is_just_above(line, _LINES_IN_A_BLOCK) for each in headings)]:
        ranks, hosts = _whose(roster, known, gone, by_number=False)
        what = "no longer answered NCCL's RAS network: dead, frozen, or cut off"
        evidence, subject = (Cited(headings[0].place), Cited(gone[0].place)), f"process {gone[0].detail}"
        yield Sighting("unresponsive", ranks, what, evidence, Basis.RECORDED, subject, hosts, action="collect")


def _behind(output: Output, roster: Roster, known: dict[str, str]) -> Iterator[Sighting]:
    """Each block counts one kind of operation, and begins with the count that most ranks have."""
    pairs: list[tuple[Event, Event]] = []
    crowd: Event | None = None
    for line in output.events.about("cluster.ras-count"):
        if line.size:
            crowd = line
        elif crowd and crowd.is_just_above(line, _LINES_IN_A_BLOCK) and int(line.code or 0) < int(crowd.code or 0):
            pairs.append((crowd, line))
    if not pairs:
        return
    # A running job's counts differ a little too. They mean something when they stay, or when the job is known to hang.
    repeats = Counter((own.detail, own.code) for _, own in pairs)
    stuck = [(crowd, own) for crowd, own in pairs if repeats[own.detail, own.code] > 1]
    (crowd, first), late = (stuck or pairs)[0], [own for _, own in stuck or pairs]
    is_world = roster.world_size in (None, (crowd.size or 0) + len({own.detail for own in late}))
    ranks, hosts = _whose(roster, known, late, by_number=is_world and len({each.size for each, _ in pairs}) == 1)
    yield Sighting(
        "stuck",
        ranks,
        f"had launched {first.code or 'no'} operations, and {wording.counted(crowd.size or 0, 'other')} {crowd.code}, "
        + ("in two of NCCL's RAS reports" if stuck else "in NCCL's RAS report; a running job can look the same"),
        (Cited(first.place), Cited(crowd.place)),
        Basis.RECORDED if stuck else Basis.SUGGESTED,
        f"process {first.detail}",
        hosts,
        advice=() if stuck else ("Run `ncclras` again, and see whether the counts moved.",),
        needs_trouble=not stuck,
    )


def _whose(
    roster: Roster, known: dict[str, str], lines: list[Event], by_number: bool
) -> tuple[frozenset[int], tuple[str, ...]]:
    """RAS numbers ranks within a communicator, so the pid is surer."""
    ranks, hosts = set[int](), set[str]()
    for line in lines:
        pid, _, address = (line.detail or "").partition(" on node ")
        process = roster.processes.with_pid(int(pid[:10] or 0), known.get(address))
        ranks |= {process.rank} if process and process.rank is not None else line.ranks if by_number else set()
        hosts |= {process.host if process and process.host else peers.host_of(address, known)} - {""}
    return frozenset(ranks), tuple(sorted(hosts))
