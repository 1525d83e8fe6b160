"""The kernel or a GPU's driver reports trouble."""

from msgspec.structs import replace

from stallscope.analyzer import wording
from stallscope.analyzer.blame.nodes import HostFault
from stallscope.analyzer.evidence.wait_graph import union
from stallscope.analyzer.records.locations import Cited
from stallscope.analyzer.rules.claims import Case, Claim

_DOUBTS = {
    "possible": " The logs do not show whether this affected the job's processes.",
    "unrelated": " It does not fit this job's time, processes or outcome.",
}
_CHECK = (
    "Check that the job ran on that host at that time (`dmesg -T`, `sacct -j JOB -o start,end,nodelist`), and that "
    "`nvidia-smi` still shows a fault there."
)
# Kinds of GPU fault after which the host can stay in service.
_ACTIONS = {"contained": "retry", "gpu-reset": "retry", "xid-notice": "collect", "no-access": "collect"}


def find(fault: HostFault, case: Case) -> Claim:
    """A host is named only if a process, a GPU or the time ties its fault to the job."""
    if fault.events[0].is_alone or fault.tie == "tied":
        return as_reported(fault)
    if fault.tie == "possible" and (
        timely := tuple(e for e in fault.events if e.when == "during" and e.is_on_its_host)
    ):
        claim = as_reported(replace(fault, events=timely, ranks=union(event.ranks for event in timely)))
        return replace(claim, summary=f"{claim.summary} The job was running on that host at that time.")
    # A kernel's line with no time may be weeks old. A snapshot is taken for the occasion, and its fault lasts.
    undated = tuple(e for e in fault.events if e.is_of_a_snapshot and e.is_severe and e.when == "unknown" and e.ranks)
    if fault.tie == "possible" and undated:
        claim = as_reported(replace(fault, events=undated, ranks=union(event.ranks for event in undated)))
        return replace(claim, summary=f"{claim.summary} The job used that GPU; the logs do not show when this began.")
    claim = as_reported(fault)
    claim = replace(claim, summary=claim.summary + _DOUBTS[fault.tie], ranks=frozenset(), hosts=(), gpus=())
    return (
        replace(claim, action="collect", advice=(_CHECK,), general_advice=()) if claim.cause == "gpu-fault" else claim
    )


def aside(fault: HostFault, case: Case) -> Claim:
    matters = fault.tie != "unrelated" or (fault.events[0].is_severe and case.finish)
    return replace(find(fault, case), role="contributing" if matters else "harmless")


def as_reported(fault: HostFault) -> Claim:
    first = min(fault.events, key=lambda event: event.kind in _ACTIONS)  # the gravest decides
    gpus = tuple(dict.fromkeys(event.gpu for event in fault.events if event.gpu))
    hosts = tuple(sorted({event.host for event in fault.events if event.host}))
    where = [
        wording.some_of(f"GPU {gpu.bus_id if gpu.index is None else gpu.index}" for gpu in gpus),
        f"on {wording.some_of(hosts)}" if hosts else "",
        f"({wording.name_ranks(fault.ranks)})" if fault.ranks else "",
    ]
    subject = wording.capitalized(" ".join(filter(None, where)))
    distinct = {(event.kind, event.is_sure, event.gpu, event.location.quote[-40:]): event for event in fault.events}
    evidence = tuple(Cited(event.location) for event in (first, *list(distinct.values())[1:3]))
    summary, advice = f"{subject}{': ' if subject else ''}{first.description}", first.advice
    claim = Claim(first.cause, first.kind, summary, evidence, fault.ranks, hosts, gpus, advice=advice)
    return replace(claim, action=_ACTIONS[first.kind], general_advice=()) if first.kind in _ACTIONS else claim
