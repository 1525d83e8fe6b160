"""Many transfers failed, and one host is at an end of every one."""

from stallscope.analyzer import commands, wording
from stallscope.analyzer.blame.nodes import Error
from stallscope.analyzer.records.events import cite
from stallscope.analyzer.rules.claims import Case, Claim

_FEWEST_OTHER_HOSTS = 2


def find(error: Error, case: Case) -> Claim | None:
    links = case.reported.broken_links if error.nature == "either" else []
    pairs = {link.ends for link in links}
    shared = frozenset.intersection(*pairs) if pairs else frozenset()
    if len(shared) != 1 or len(others := frozenset().union(*pairs) - shared) < _FEWEST_OTHER_HOSTS:
        return None
    (host,) = shared
    own = [link for link in links if link.event.host == host]
    adapters = {link.adapter for link in own if link.adapter}
    through = f" Its own errors are all on {min(adapters)}." if len(adapters) == 1 else ""
    # A host whose ranks died fails in the same way, but then it reports nothing itself.
    doubt = (
        ""
        if own
        else " That host reported no error itself: its link may be down, or the host or its ranks may have died."
    )
    return Claim(
        cause="network-fault",
        kind="shared-peer",
        summary=(
            f"InfiniBand transfers failed between {host} and {wording.counted(len(others), 'other host')}, and between "
            f"no others.{through}{doubt}"
        ),
        evidence=cite(link.event for link in (*own, *links)),
        hosts=(host,),
        general_advice=(commands.advice("Run `ibstat` and `dmesg -T | grep mlx5` on {host}.", host=host),),
        action="drain" if own and not (":" in host or not host.strip("0123456789.")) else "collect",
    )
