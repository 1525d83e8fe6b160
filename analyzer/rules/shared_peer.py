"""Many InfiniBand transfers failed, and one host is at an end of every one."""

import re
from collections.abc import Iterator

from stallscope.analyzer import wording
from stallscope.analyzer.facts.job import Job
from stallscope.analyzer.rules.claims import Claim, cite
from stallscope.analyzer.who import peers

_FEWEST_OTHER_HOSTS = 2


def find(job: Job) -> Iterator[Claim]:
    errors = [
        e for e in job.events if e.message.id == "nccl.ib-completion" and e.host and e.detail and not job.outlived(e)
    ]
    known = peers.hosts_by_address(job) if errors else {}
    pairs = {frozenset([event.host or "", peers.host_of(event.detail or "", known)]) for event in errors}
    shared = frozenset.intersection(*pairs) if pairs else frozenset()
    if len(shared) != 1 or len(others := frozenset().union(*pairs) - shared) < _FEWEST_OTHER_HOSTS:
        return
    (host,) = shared
    adapters = {found[1] for event in errors if event.host == host and (found := re.search(r" hca (\S+)", event.text))}
    through = f" Its own errors are all on {min(adapters)}." if len(adapters) == 1 else ""
    is_named = not re.fullmatch(r"[0-9.]+|.*:.*", host)
    # A host whose ranks died fails in the same way, but then it reports nothing itself.
    is_alive = any(event.host == host for event in errors)
    doubt = "" if is_alive else " It reported nothing itself, so its link may be down, or the host or its ranks dead."
    yield Claim(
        cause="network-fault",
        kind="shared-peer",
        summary=(
            f"InfiniBand transfers failed between {host} and {wording.counted(len(others), 'other host')}, and between "
            f"no others.{through}{doubt}"
        ),
        evidence=cite(sorted(errors, key=lambda event: event.host != host)),
        hosts=(host,),
        advice=(f"Run `ibstat` and `dmesg -T | grep mlx5` on {host}.",),
        action="drain" if is_named and is_alive else "collect",
        otherwise="contributing",
        usual_advice=False,
    )
