"""Memory grew steadily before it ran out. A smaller batch or a higher limit would only put the end off."""

from msgspec.structs import replace

from stallscope.analyzer.evidence import memory_growth
from stallscope.analyzer.records.locations import Cited
from stallscope.analyzer.rules.claims import Case, Claim

_ADVICE = {
    "host-oom": "Find the leak: a list, dict or cache that grows with every step, in the loop or in the data set. "
    "Compare two `tracemalloc` snapshots. More memory would only delay the failure.",
    "gpu-oom": "Find the leak: tensors that are kept across steps, such as a loss that is summed or logged without "
    "`.item()` or `.detach()`. Unless the inputs grow too, a smaller batch would only delay the failure.",
}


def added_to(claim: Claim, case: Case) -> Claim:
    """The claim, with the leak and its rate if it is of an OOM that followed one."""
    if claim.cause not in _ADVICE:
        return claim
    if not (growth := memory_growth.find(case.facts.metrics, claim.ranks, is_of_host=claim.cause == "host-oom")):
        return claim
    first, last = growth.first, growth.last
    whose = "memory" if growth.rank is None else f"rank {growth.rank}'s memory"
    rate = f"{growth.rate:,.0f}" if growth.rate >= 10 else f"{growth.rate:.2g}"
    summary = (
        f"{claim.summary} Before that, {whose} grew steadily, as in a leak: by {rate} MiB per {growth.axis}, "
        f"from {first.value:,.0f} MiB at {first.when} to {last.value:,.0f} MiB at {last.when}."
    )
    cited = (Cited(first.location, "memory grows from here"), Cited(last.location, "the last memory figure"))
    evidence = (*claim.evidence[:3], *cited, *claim.evidence[3:])
    advice = (_ADVICE[claim.cause], *claim.advice)
    return replace(claim, summary=summary, evidence=evidence, advice=advice, general_advice=())
