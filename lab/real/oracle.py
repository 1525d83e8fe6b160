"""The injected fault, and where the sources that the plan kept excuse a verdict that says less.

It reads no output and never asks the product, so that it cannot share the product's mistakes.
"""

from lab.real.plan import CAUSES, Plan
from lab.truth import Truth

_ENDS_THE_RANK = ("exception", "disk-full", "fewer-batches", "segfault", "sigkill")
_MISMATCHES = ("extra-collective", "other-name", "other-shape")


def truth(plan: Plan) -> Truth:
    ranks = [] if plan.fault in ("none", "terminated") else [plan.rank]
    shows_cause, shows_ranks = _horovod(plan) if plan.stack == "horovod" else _torchrun(plan)
    has_majority = plan.size > 2 or plan.fault not in _MISMATCHES
    return Truth(
        f"{plan.stack} {plan.fault}",
        CAUSES[plan.fault],
        ranks,
        shows_cause,
        shows_cause and shows_ranks and has_majority,
        _weaker(plan),
        waiting=[rank for rank in range(plan.size) if rank not in ranks],
    )


def _weaker(plan: Plan) -> list[str]:
    if plan.fault == "slow" and not plan.keeps_trace:
        return ["healthy"]
    if plan.fault in _ENDS_THE_RANK and not plan.keeps_log:  # a trace shows that it is absent, not why
        return ["straggler"]
    return []


def _horovod(plan: Plan) -> tuple[bool, bool]:
    """Whether the sources show the cause, and the rank."""
    match plan.fault:
        case "stuck" | "extra-collective" | "other-name":  # stall warnings and the timeline both list ranks
            return True, True
        case "frozen":  # it stops the coordinator's cycle too, so nothing is written
            return False, False
        case "slow":  # cached tensors have no rank's ticks
            return plan.keeps_trace, plan.is_verbose
        case "other-shape":  # the error gives the shapes, and no rank
            return True, False
        case "segfault" | "sigkill":  # MPICH gives the signal, and no rank
            return plan.keeps_log, False
        case "fewer-batches":  # it leaves without a word
            return plan.keeps_log and plan.tags and _shows_that_the_rank_exists(plan), True
    return plan.keeps_log, plan.tags


def _torchrun(plan: Plan) -> tuple[bool, bool]:
    match plan.fault:
        case "extra-collective" | "other-shape" if plan.is_verbose:  # refused before it is recorded in a dump
            return plan.keeps_log, True
        case "extra-collective":  # Gloo only times out
            return plan.keeps_trace, True
        case "other-shape":  # Gloo may abort a receiver with the two sizes, or only time out
            return False, False
        case "fewer-batches":  # torchrun does not list a worker that exits with 0
            return plan.keeps_log and _shows_that_the_rank_exists(plan), True
    return plan.keeps_log, True


def _shows_that_the_rank_exists(plan: Plan) -> bool:
    return plan.keeps_trace or (plan.tags and plan.all_print) or plan.rank < plan.size - 1
