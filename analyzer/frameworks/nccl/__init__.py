"""NCCL: its set-up, its calls, its RAS report, and transfers that failed."""

from collections.abc import Iterator

from stallscope.analyzer.evidence.common import Facts
from stallscope.analyzer.evidence.model import Reported, Subject
from stallscope.analyzer.frameworks.nccl import calls, communicators, host_differences, peers, ras
from stallscope.analyzer.records.backend import is_without_nccl
from stallscope.analyzer.records.output import Output

IS_LIBRARY = True
_SHOWN_BY_ITS_LOG = ("only-victims", "transfer-hung", "first-collective", "unnamed")


def read(output: Output, facts: Facts, reported: Reported) -> None:
    reported.anomalies += host_differences.anomalies(output, facts.roster)
    for source in (communicators, calls, ras, peers):
        source.read(output, facts, reported)


def advise(subject: Subject, output: Output) -> Iterator[str]:
    if subject.kind == "first-collective":
        yield _other_paths(output)
    has_its_log = not (output.tables["communicators"].is_empty() and output.tables["interfaces"].is_empty())
    if subject.kind in _SHOWN_BY_ITS_LOG and not has_its_log and not is_without_nccl(output):
        yield "Rerun with `NCCL_DEBUG=INFO`, which prints transport errors in WARN lines, and each rank's host and GPU."


def _other_paths(output: Output) -> str:
    """NCCL_IB_DISABLE does nothing to a plugin, such as that for EFA or Slingshot, nor to a job that is on sockets."""
    networks = set(output.tables["links"]["transport"].str.extract("^NET/([^/]+)/[0-9]").drop_nulls())
    if plugins := networks - {"IB", "Socket"}:
        between_hosts = f"`NCCL_NET=Socket` (in place of {min(plugins)})"
    else:
        between_hosts = "another interface in `NCCL_SOCKET_IFNAME`" if networks == {"Socket"} else "`NCCL_IB_DISABLE=1`"
    return f"Rerun with `NCCL_P2P_DISABLE=1`, to test the links within a host. If that fails too, try {between_hosts}."
