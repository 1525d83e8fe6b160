"""The injected fault, and where the plan excuses a verdict that says less. It reads no output and no verdict."""

from lab.frameworks.plan import CAUSES, Plan
from lab.truth import Truth


def truth(plan: Plan) -> Truth:
    is_shown = _is_shown(plan)
    return Truth(
        f"{plan.framework} {plan.fault}",
        CAUSES[plan.fault],
        plan.culprits,
        is_shown,
        is_shown,
        _weaker(plan),
        waiting=[rank for rank in range(plan.size) if rank not in plan.culprits],
    )


def _weaker(plan: Plan) -> list[str]:
    match plan.framework, plan.fault:
        case (_, "dead-worker") | ("lightning", "skipped-backward"):  # the rank dies of the framework's exception
            return ["rank-crash"]
        case _, "absent-host":  # the rendezvous fails just as it does for a host that cannot reach it
            return ["network-config"]
        case "lightning", "fewer-batches":  # the rank goes on to the collectives that end an epoch
            return ["collective-mismatch"]
        case "jax", "sigkill":  # the others can tell that it is absent, not why
            return ["straggler"]
    return []


def _is_shown(plan: Plan) -> bool:
    """Whether the logs are sure to show the cause and the rank."""
    match plan.framework, plan.fault:
        case "lightning", "skipped-backward":  # it refuses, on that rank
            return True
        case "spawn", "main-only-work" | "fewer-batches":  # it prints only the first to fail, here a victim
            return False
        case _, "absent-host":  # at most a count of those that came
            return False
        case _, "main-only-collective" | "skipped-backward":  # Gloo times out, or aborts a receiver with two sizes
            return False
        case "jax", "sigkill" | "main-only-work" | "fewer-batches":  # no launcher reports exits, and waits are long
            return False
        case "lightning", "sigkill" | "fewer-batches":  # rank 0 is the launcher, and may die before it reports
            return False
        case "accelerate" | "fsdp2", "fewer-batches":  # torchrun does not list a worker that exits with 0
            return plan.rank < plan.size - 1 or (plan.tags and plan.all_print)
    return True
