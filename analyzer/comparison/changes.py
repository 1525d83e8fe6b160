"""What differs between two runs besides their step times."""

from collections.abc import Iterator
from dataclasses import dataclass

from stallscope.analyzer import wording
from stallscope.analyzer.comparison.messages import Messages
from stallscope.analyzer.comparison.profile import Profile
from stallscope.analyzer.result import REGRESSION, Evidence

_SLOWER_TRANSPORTS = {"NET/IB": "NET/Socket", "P2P": "SHM"}
_LOWER_CLOCK = 0.9
_MOST_EVIDENCE = 6


@dataclass(frozen=True)
class Change:
    kind: str
    summary: str
    evidence: tuple[Evidence, ...] = ()


def of_transports(good: Profile, new: Profile) -> Iterator[Change]:
    before, now = set(good.transports), set(new.transports)
    if before and now and before != now:
        is_slower = any(fast in before and slow in now - before for fast, slow in _SLOWER_TRANSPORTS.items())
        kind = f"{REGRESSION}transport" if is_slower or before - now == {"P2P"} else "changed-transports"
        yield Change(
            kind, f"NCCL uses {', '.join(new.transports)}, where the baseline used {', '.join(good.transports)}."
        )


def of_messages(good: Messages | None, new: Messages | None) -> Iterator[Change]:
    if new and good is not None and (added := [evidence for words, evidence in new.items() if words not in good]):
        summary = (
            f"The new run prints {wording.counted(len(added), 'kind')} of error or warning that the baseline does not."
        )
        yield Change(f"{REGRESSION}new-messages", summary, tuple(added[:_MOST_EVIDENCE]))


def of_versions(good: Profile, new: Profile) -> Iterator[Change]:
    changed = [
        f"{name} {good.versions[name]} is now {value}"
        for name, value in new.versions.items()
        if good.versions.get(name, value) != value
    ]
    if changed:
        yield Change("changed-versions", f"Versions differ from the baseline: {'; '.join(changed)}.")


def of_machines(good: Profile, new: Profile) -> Iterator[Change]:
    if good.world_size and new.world_size and good.world_size != new.world_size:
        ranks = wording.counted(new.world_size, "rank")
        yield Change("changed-size", f"The job has {ranks}, where the baseline had {good.world_size:,}.")
    if good.gpu_models and new.gpu_models and good.gpu_models != new.gpu_models:
        now, before = (wording.some_of(each.gpu_models) for each in (new, good))
        yield Change("changed-gpus", f"The GPUs are {now}, where the baseline had {before}.")
    if good.lowest_clock_mhz and new.lowest_clock_mhz and new.lowest_clock_mhz < _LOWER_CLOCK * good.lowest_clock_mhz:
        clocks = f"{new.lowest_clock_mhz:,.0f} MHz, down from {good.lowest_clock_mhz:,.0f} MHz"
        yield Change("changed-clocks", f"The slowest busy GPU runs at {clocks}.")
    if good.hosts and (added := sorted(set(new.hosts) - set(good.hosts))):
        yield Change("changed-hosts", f"Hosts that the baseline did not use: {wording.some_of(added, 6)}.")
