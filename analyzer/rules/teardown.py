"""Training had reached its end, and a process failed on its way out."""

from stallscope.analyzer.blame.confidence import Support
from stallscope.analyzer.blame.nodes import Death, Error, Hang, Node
from stallscope.analyzer.evidence.model import Strength
from stallscope.analyzer.records.locations import Cited
from stallscope.analyzer.rules.claims import Case, Claim, quoted
from stallscope.analyzer.rules.death import last_words

KIND = "at-teardown"


def find(node: Node, case: Case) -> Claim | None:
    ending, stack = case.facts.ending, node.first.stack if isinstance(node, Error) else None
    # A script that shuts down after a full epoch had no more to do.
    done = ending.work_done or (ending.epoch_done if stack and stack.shuts_down else None)
    if (
        done is None
        or node.location is None
        or case.facts.order.is_before(node.location, done)
        or not _spares_the_work(node)
    ):
        return None
    between = (
        m for m in case.facts.progress.kinds if done.is_before(m.location) and m.location.is_before(node.location)
    )
    if any(mark.says("begins-work") for mark in between):
        return None
    who, what = case.who(node.ranks or (node.printers if isinstance(node, Error) else frozenset())), "failed"
    if isinstance(node, Hang):
        who, what = "Ranks", "lost their connections"
    words = last_words(node.ranks, case) if isinstance(node, Death) else []
    said = (Cited(mark.location, "a line near the end") for mark in words)
    return Claim(
        cause="rank-crash",
        kind=KIND,
        summary=(f"Training had reached its end. {who} then {what} during shutdown: {quoted(node.location.quote)}."),
        evidence=(*said, Cited(node.location), Cited(done, "the end of training")),
        ranks=node.ranks,
        general_advice=(
            "Check that the last checkpoint exists and is complete. If so, there is no need to train again.",
            "End the script with a barrier on every rank, and then shut down the process group before it exits.",
        ),
        support=Support(Strength.INFERRED),
    )


def _spares_the_work(node: Node) -> bool:
    """Not an error in the last save or evaluation, or one with a cause of its own."""
    if isinstance(node, Error):
        stack = node.first.stack
        if node.first.event.message.cause == "launch-config":  # the job's script went on to a line that is wrong
            return True
        return not node.first.is_known and not (stack and stack.activity) and (node.nature != "own" or stack is None)
    if isinstance(node, Hang):
        return not node.waiting.stood_still
    return isinstance(node, Death) and node.how != "kill"
