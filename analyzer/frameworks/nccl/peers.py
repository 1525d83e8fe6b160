"""Which host an address stands for, and the two ends of each transfer that failed."""

from collections import defaultdict

from stallscope.analyzer.evidence.common import Facts
from stallscope.analyzer.evidence.model import BrokenLink, Reported
from stallscope.analyzer.records import fields
from stallscope.analyzer.records.events import about
from stallscope.analyzer.records.locations import short_host
from stallscope.analyzer.records.output import Output


def read(output: Output, facts: Facts, reported: Reported) -> None:
    errors = about((each.event for each in facts.failures), "nccl.ib-completion")
    known = hosts_by_address(output) if errors else {}
    for event in errors:
        if event.host and event.detail:
            adapter, ends = fields.adapter(event), frozenset([event.host, host_of(event.detail, known)])
            reported.broken_links.append(BrokenLink(event, ends, adapter))


def hosts_by_address(output: Output) -> dict[str, str]:
    """By the interfaces that NCCL printed. It prints a peer's name in place of its address where it can look it up."""
    owners: dict[str, set[str]] = defaultdict(set)
    for host, address in output.tables["interfaces"].select("host", "address").drop_nulls().unique().iter_rows():
        owners[address].add(short_host(host) or host)
    return {address: min(hosts) for address, hosts in owners.items() if len(hosts) == 1}


def host_of(peer: str, known: dict[str, str]) -> str:
    peer = peer.removeprefix("::ffff:")
    return known.get(peer) or (peer if ":" in peer else short_host(peer) or peer)
