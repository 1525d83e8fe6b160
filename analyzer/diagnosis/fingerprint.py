"""What a fault is, whichever job it hit: without ranks, hosts, pids, times, sizes and folders."""

import hashlib
from collections.abc import Callable, Iterator, Sequence

from stallscope.analyzer.blame.nodes import Absence, Death, Divergence, Error, Hang, HostFault
from stallscope.analyzer.diagnosis.judgement import Judged
from stallscope.analyzer.evidence.exits import CRASH_SIGNALS
from stallscope.analyzer.records.frames import CallStack
from stallscope.analyzer.records.general import general
from stallscope.analyzer.rules.death import last_words

# These strike wherever the job happens to be, and in whichever words the first library to notice has.
_OF_NO_LOCATION = ("gpu-oom", "host-oom", "gpu-fault", "gpu-binding", "network-fault", "shared-memory", "killed")
# These name an address or a file that only happened to be the one.
_OF_NO_WORDS = ("network-config", "storage", "topology", "numerical")
_OF_NO_KNOWN_REASON = ("stuck", "frozen", "only-victims", "silent-hang")
_MOST_LOCATIONS = 4


def of(signature: str) -> str:
    return hashlib.sha256(signature.encode(errors="replace")).hexdigest()[:16]


def signature(judged: Judged) -> str:
    return ": ".join(filter(None, _parts(judged)))


def _parts(judged: Judged) -> Iterator[str | None]:
    claim, root, facts = judged.claim, judged.case.blame.root, judged.case.facts
    hosts = {*judged.roster.processes.hosts, *claim.hosts, *(event.host for event in judged.output.events.all)}

    def words(text: str) -> str:
        return general(text, filter(None, hosts))

    if claim.cause == "healthy":
        yield claim.cause
    elif isinstance(root, Error) and claim.cause not in _OF_NO_LOCATION + _OF_NO_WORDS:
        # How far it spread, and so its kind, depends on the job's layout.
        text = words(root.first.event.text)
        stack = next((each.stack for each in root.failures if each.stack and each.stack.is_users), None)
        is_of_the_code = claim.cause == "rank-crash" and not root.first.event.says("names-what-is-missing")
        yield text + (f", in {_code(stack, with_line=' ' not in text)}" if stack and is_of_the_code else "")
    else:
        yield f"{claim.cause} ({claim.kind})"
        if claim.mechanism:
            yield claim.mechanism
        elif isinstance(root, Error) and claim.cause in _OF_NO_WORDS:
            yield root.first.event.message.id.partition(".")[2].replace("-", " ")
        elif isinstance(root, HostFault):
            yield next(
                (
                    f"Xid {each.xid}"
                    for each in root.events
                    if each.xid and any(each.location == cited.location for cited in claim.evidence)
                ),
                None,
            )
        elif isinstance(root, Death) and claim.cause == "rank-crash":
            yield CRASH_SIGNALS.get(root.number or 0) if root.how == "crash" else f"status {root.number or 'unknown'}"
            said = last_words(root.ranks, judged.case) if root.how == "status" else []
            yield words(said[-1].text) if said else None
        elif isinstance(root, Absence) and root.stacks and root.stacks.odd:
            yield f"in {_code(root.stacks.odd[0])}"
        elif isinstance(root, Divergence):
            calls = {words(call.op or call.name).lower() for side in root.sides for call in side.calls[:1]}
            yield " against ".join(sorted(calls - {""}))
        elif isinstance(root, Hang) and claim.kind in _OF_NO_KNOWN_REASON:
            yield _where_they_waited(root, facts.stacks, words)
        elif claim.kind == "unknown-error" and claim.evidence and not judged.case.finish:
            yield words(claim.evidence[0].location.quote)


def _where_they_waited(hang: Hang, stacks: Sequence[CallStack], words: Callable[[str], str]) -> str | None:
    """All that is known of a hang whose reason is not: the user's functions, or the calls, or what the ranks said."""
    peer_errors = hang.waiting.peer_errors
    stood = [*stacks] or [each.stack for each in peer_errors if each.stack]
    if locations := set(map(_code, {stack.where: stack for stack in stood if stack.is_users}.values())):
        return f"in {', '.join(sorted(locations)[:_MOST_LOCATIONS])}"
    if len(calls := {words(wait.call.op).lower() for wait in hang.waiting.waits if wait.call.op}) == 1:
        return f"waited in {min(calls)}"
    if isinstance(hang, Absence) or not peer_errors:
        return None
    first = peer_errors[0]
    return first.event.message.id.partition(".")[2].replace("-", " ") if first.is_known else words(first.event.text)


def _code(stack: CallStack, with_line: bool = False) -> str:
    """Edits move a line, so it counts only for an error that has no words to be told by."""
    function, _, location = stack.where.removesuffix(")").rpartition(" (")
    source, _, line = location.rpartition(":")
    return f"{function} ({general(source, ())}{f':{line}' * with_line})"
