"""Which host an address stands for, by the interfaces that NCCL printed."""

from collections import defaultdict

from stallscope.analyzer.facts.job import Job
from stallscope.analyzer.printed.places import short_host


def hosts_by_address(job: Job) -> dict[str, str]:
    """NCCL prints a peer's name in place of its address where it can look it up."""
    owners: dict[str, set[str]] = defaultdict(set)
    for host, address in job.interfaces.select("host", "address").drop_nulls().unique().iter_rows():
        owners[address].add(short_host(host) or host)
    return {address: min(hosts) for address, hosts in owners.items() if len(hosts) == 1}


def host_of(peer: str, known: dict[str, str]) -> str:
    peer = peer.removeprefix("::ffff:")
    return known.get(peer) or (peer if ":" in peer else short_host(peer) or peer)
