"""What the kept files can show of the injected fault. It reads them itself, and never asks the product."""

import re
from pathlib import Path

from lab.real.plan import CAUSES, Plan
from lab.truth import Truth

_ENDS_IN_PYTHON = ("exception", "disk-full", "fewer-batches")
_MISMATCHES = ("extra-collective", "other-name", "other-shape")


def truth(plan: Plan, folder: Path) -> Truth:
    log = (folder / "job.log").read_text(errors="replace") if plan.keeps_log else ""
    cause = CAUSES[plan.fault]
    shows_cause, shows_ranks = (_horovod if plan.stack == "horovod" else _torchrun)(plan, log, folder)
    if not log and plan.fault in _ENDS_IN_PYTHON and (folder / f"trace_rank_{plan.rank}").exists():
        cause, shows_cause = "straggler", len(list(folder.iterdir())) > 1  # dumps show that it was absent, not why
    if plan.fault in _MISMATCHES and plan.size == 2:  # no majority
        shows_ranks = False
    ranks = [] if plan.fault in ("none", "terminated") else [plan.rank]
    otherwise = "healthy" if plan.fault == "slow" else "inconclusive"
    return Truth(f"{plan.stack} {plan.fault}", cause, ranks, shows_cause, shows_ranks, otherwise)


def _horovod(plan: Plan, log: str, folder: Path) -> tuple[bool, bool]:
    timeline = (folder / "timeline.json").read_text() if plan.keeps_trace else ""
    if plan.fault in ("stuck", "extra-collective", "other-name"):
        return "Missing ranks" in log or bool(timeline), True
    if plan.fault == "slow":
        return bool(timeline), plan.is_verbose
    if plan.fault == "other-shape":
        return "Mismatched" in log or '"ERROR"' in timeline, False
    if plan.fault == "fewer-batches":  # every other rank complains, and the job is known to have this one
        complaining = _ranks(r"(?m)^\[([0-9]+)\] .*Horovod has been shut down", log)
        is_known = bool(timeline) or plan.all_print or plan.rank < plan.size - 1
        return len(complaining) == plan.size - 1 and is_known, True
    if plan.fault in ("segfault", "sigkill", "terminated"):
        return bool(re.search(r"\(signal [0-9]+\)", log)), False
    return bool(log) and plan.fault != "frozen", plan.tags


def _torchrun(plan: Plan, log: str, folder: Path) -> tuple[bool, bool]:
    dumps = {int(path.name.rpartition("_")[2]) for path in folder.glob("trace_rank_*")}
    complaining = _ranks(r"\[rank([0-9]+)\]: \w*Error", log)
    is_the_only_silent = complaining == set(range(plan.size)) - {plan.rank}
    if plan.fault in _MISMATCHES:
        in_dumps = plan.rank in dumps and len(dumps) > 1
        told = _ranks(r"Rank ([0-9]+) is running collective", log)
        return in_dumps or bool(told) or "preamble.length" in log, (in_dumps and len(dumps) > 2) or len(told) > 2
    if plan.fault in ("stuck", "frozen"):
        return is_the_only_silent, True
    if plan.fault == "fewer-batches":  # torchrun lists every worker that did not exit with 0
        listed = _ranks(r"rank +: ([0-9]+)", log)
        is_known = bool(dumps) or (plan.tags and plan.all_print) or plan.rank < plan.size - 1
        return listed == set(range(plan.size)) - {plan.rank} and is_known, True
    return bool(log), True


def _ranks(pattern: str, log: str) -> set[int]:
    return set(map(int, re.findall(pattern, log)))
