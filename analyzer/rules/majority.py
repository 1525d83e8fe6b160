"""Errors in which every rank names itself and one that differs. The odd rank accuses a healthy one, so count."""

import re
from collections import defaultdict
from dataclasses import replace

from stallscope.analyzer import wording
from stallscope.analyzer.facts.job import Job
from stallscope.analyzer.printed.events import Event
from stallscope.analyzer.rules.claims import Claim

_FINGERPRINT = re.compile(
    r"Rank ([0-9]{1,7}) is running (?:inconsistent )?collective: CollectiveFingerPrint\((?:SequenceNumber=[0-9]+, ?)?"
    r"OpType=(\w+)(?:, TensorShape=(\[[^\]]*\])(?:, TensorDtypes=(\w+))?)?"
)
_PARAMETERS = re.compile(r"[Rr]ank ([0-9]{1,7}) has (?:inconsistent )?([0-9]+) params")


def refined(job: Job, claim: Claim, events: list[Event]) -> Claim:
    topic, said = events[0].topic, " ".join(event.text for event in events)
    if topic == "fingerprint":
        calls = {int(rank): (op, f"{shape} {kind}".strip()) for rank, op, shape, kind in _FINGERPRINT.findall(said)}
        if len(set(calls.values())) < 2:  # what differs is not shown, and may be the sizes
            claim = replace(claim, confidence="medium")
        elif len({op for op, _ in calls.values()}) == 1:
            claim = replace(
                claim, cause="shape-mismatch", summary="The ranks called one collective with different sizes."
            )
        return _by_majority(claim, {rank: " ".join(call).strip() for rank, call in calls.items()})
    if topic == "parameter-count":
        counts = {int(rank): f"{count} parameters" for rank, count in _PARAMETERS.findall(said)}
        # A rank whose exchange timed out reads its peers' counts as 0.
        return _by_majority(replace(claim, confidence="low") if "0 parameters" in counts.values() else claim, counts)
    if topic == "differs-from-rank-0" and len(claim.ranks) > 1 and claim.ranks == job.ranks - {0} and job.world_size:
        return replace(claim, ranks=frozenset([0]), summary="Rank 0's model differs from that of every other rank.")
    return claim


def _by_majority(claim: Claim, values: dict[int, str]) -> Claim:
    groups: dict[str, set[int]] = defaultdict(set)
    for rank, value in values.items():
        groups[value].add(rank)
    if len(groups) < 2:
        return claim
    ordered = sorted(groups.items(), key=lambda item: (len(item[1]), min(item[1])))
    told = "; ".join(f"{wording.name_ranks(ranks)}: {value}" for value, ranks in ordered[:2] + ordered[2:][-1:])
    odd = frozenset(values) - ordered[-1][1] if 2 * len(ordered[-1][1]) > len(values) else frozenset()
    return replace(claim, ranks=odd, summary=f"{claim.summary} {wording.capitalized(told)}.")
