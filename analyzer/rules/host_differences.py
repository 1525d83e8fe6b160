"""Hosts that differ from the rest of the job, and sockets where InfiniBand is at hand. Leads, like other oddities."""

import re
from collections import Counter
from collections.abc import Iterator

from stallscope.analyzer import wording
from stallscope.analyzer.facts.host_map import Fact, HostFacts, host_name
from stallscope.analyzer.facts.job import Job
from stallscope.analyzer.rules import advice
from stallscope.analyzer.rules.claims import Cited, Claim

LOCAL_INTERFACE = r"^(?:lo|docker[0-9]|virbr[0-9]|br-.*)$"
_CHECK_INFINIBAND = (
    "Check `ibstat` on that host, that libibverbs and /dev/infiniband are in the container, "
    "and that NCCL_IB_DISABLE is unset."
)
_SAME_VERSIONS = "Install the same driver, CUDA and NCCL on every host."
_COMPARED = {  # fact: (cause, kind, what it is, advice)
    "network": ("network-config", "other-transport", "NCCL transport", _CHECK_INFINIBAND),
    "interface": ("network-config", "other-interface", "interface", advice.NAME_INTERFACES),
    "nccl": ("version-mismatch", "nccl", "NCCL version", _SAME_VERSIONS),
    "driver": ("version-mismatch", "driver", "driver", _SAME_VERSIONS),
    "cuda": ("version-mismatch", "cuda", "CUDA version", _SAME_VERSIONS),
}


def host_oddities(job: Job) -> Iterator[Claim]:
    facts = HostFacts(job)
    for what in _COMPARED:
        yield from _odd_hosts(job, what, facts.by_host(what))
    yield from _sockets_beside_infiniband(job, facts)


def _odd_hosts(job: Job, what: str, by_host: dict[str | int, list[Fact]]) -> Iterator[Claim]:
    states = {host: ", ".join(sorted(fact.value for fact in facts)) for host, facts in by_host.items()}
    if what == "interface":  # names differ with the hardware; only one that leads nowhere matters
        states = {
            host: next((f.value for f in facts if re.match(LOCAL_INTERFACE, f.value)), "a real one")
            for host, facts in by_host.items()
        }
    counts = Counter(states.values())
    if len(counts) < 2:
        return
    # Between equally many, the worse network is the odd one.
    usual = max(counts, key=lambda state: (state in ("a real one", "IB"), counts[state], state))
    odd, peer = (
        [host for host in states if states[host] != usual],
        next(host for host in states if states[host] == usual),
    )
    cause, kind, noun, step = _COMPARED[what]
    own = next((fact for fact in by_host[odd[0]] if fact.value == states[odd[0]]), by_host[odd[0]][0])
    yield Claim(
        cause=cause,
        kind=kind,
        summary=(
            f"The {noun} differs between hosts: {states[odd[0]]} on {wording.some_of(map(host_name, odd))}, and "
            f"{usual} on {host_name(peer)}."
        ),
        evidence=(Cited(own.place, host_name(odd[0])), Cited(by_host[peer][0].place, host_name(peer))),
        ranks=frozenset(rank for rank, process in job.processes.by_rank.items() if process.host in odd),
        hosts=tuple(sorted(host for host in odd if isinstance(host, str))),
        advice=(step,),
        role="contributing",
    )


def _sockets_beside_infiniband(job: Job, facts: HostFacts) -> Iterator[Claim]:
    networks = [fact for own in facts.by_host("network").values() for fact in own]
    adapters = [fact for own in facts.by_host("adapter").values() for fact in own]
    if len(job.processes.hosts) > 1 and adapters and {fact.value for fact in networks} == {"Socket"}:
        yield Claim(
            cause="network-config",
            kind="sockets",
            summary=f"NCCL uses TCP sockets between hosts, although there is an RDMA adapter ({adapters[0].value}).",
            evidence=(Cited(networks[0].place),),
            advice=(_CHECK_INFINIBAND,),
            role="contributing",
        )
