"""What explains what. For two nodes, the answer is the one that explains the other, or None if neither does."""

from msgspec.structs import replace

from stallscope.analyzer.blame.nodes import (
    Absence,
    Death,
    Divergence,
    Error,
    Hang,
    HostFault,
    Interruption,
    Leaving,
    Node,
    Reinit,
)
from stallscope.analyzer.facts.common import Facts
from stallscope.analyzer.facts.exits import ranks_of
from stallscope.analyzer.facts.model import Basis
from stallscope.analyzer.facts.order import Order
from stallscope.analyzer.printed.places import CLOCK_SKEW_SECONDS, UNSET_CLOCK_SECONDS

_MISMATCHES = ("collective-mismatch", "shape-mismatch")


def which_explains(one: Node, other: Node, facts: Facts) -> Node | None:
    return _of_pair(one, other, facts) or _of_pair(other, one, facts)


def _of_pair(one: Node, other: Node, facts: Facts) -> Node | None:
    time = _Time(facts.order)
    match one, other:
        case HostFault(), Error() | Death() | Hang() | Interruption() | Leaving():
            return one if _host_explains(one, other, facts, time) else None
        case Interruption(), Hang():
            return _signal_or_hang(one, other, facts, time)
        case Interruption(), Error() | Death() | Leaving():
            return _signal_or_failure(one, other, facts, time)
        case Reinit(), Error():
            return one if other.nature == "either" else other
        case Reinit(), Hang() | Interruption() | Leaving():
            return one
        case Error(), Error():
            return _first_error(one, other, time)
        case Death(), Error():
            return _death_or_error(one, other, time)
        case Leaving(), Error():
            return other if other.nature != "either" else one if one.basis >= Basis.RECORDED else None
        case Error(), Hang():
            return _error_or_hang(one, other, time)
        case Death(), Hang():
            return _death_or_hang(one, other, facts, time)
        case Leaving(), Hang():
            return None if isinstance(other, Divergence) and one.basis < Basis.STATED else one
        case Death(), Leaving() if other.basis < Basis.STATED:
            return one
        case Death(), Death() if one.is_first and not other.is_first:
            return one
    return None


class _Time:
    def __init__(self, order: Order) -> None:
        self._order = order

    def before(self, one: Node, other: Node) -> bool:
        return one.place is not None and other.place is not None and self._order.is_before(one.place, other.place)

    def long_before(self, one: Node, other: Node) -> bool:
        return one.place is not None and other.place is not None and self._order.is_long_before(one.place, other.place)

    def about_then_or_later(self, one: Node, other: Node) -> bool:
        seconds = self._order.seconds(one.place, other.place) if one.place and other.place else None
        return seconds is not None and seconds >= -CLOCK_SKEW_SECONDS

    def together(self, one: Node, other: Node) -> bool:
        seconds = self._order.seconds(one.place, other.place) if one.place and other.place else None
        return seconds is not None and abs(seconds) <= UNSET_CLOCK_SECONDS / 3


def _host_explains(fault: HostFault, other: Node, facts: Facts, time: _Time) -> bool:
    """Broken hardware makes other errors, and is never made by them."""
    if not fault.events[0].is_severe:
        return type(other) is Hang
    if fault.tie == "tied":
        is_elsewhere = bool(fault.ranks and other.ranks) and fault.ranks.isdisjoint(other.ranks)
        return not (is_elsewhere and isinstance(other, Error) and time.long_before(other, fault))
    match other:
        case Error():
            return other.nature == "either"
        case Death():
            return other.how != "crash"
        case Interruption():
            return not (facts.silence and not facts.silence.is_unusual)
    return not isinstance(other, Divergence | Leaving)


def _signal_or_hang(signal: Interruption, hang: Hang, facts: Facts, time: _Time) -> Node:
    """What follows a signal is debris. A long silence before it is a hang."""
    if hang.waiting.silence:
        return hang
    if time.before(signal, hang):
        return signal
    if hang.waiting.stood_still:
        return hang
    if hang.waiting.complaints and hang.place:  # ranks lose each other as the signal reaches them
        return hang if time.long_before(hang, signal) else signal
    was_training = facts.silence is not None and not facts.silence.is_unusual
    return signal if was_training and hang.basis is Basis.SUGGESTED else hang


def _signal_or_failure(
    signal: Interruption, failure: Error | Death | Leaving, facts: Facts, time: _Time
) -> Node | None:
    if isinstance(failure, Error) and failure.first.event.message.cause == "host-oom":
        return failure  # Slurm reports it after the cancel
    if signal.stop is None and isinstance(failure, Death) and failure.is_first:
        return failure
    # Each host's launcher reports the signal, by a clock of its own.
    places = (signal.place, *(stop.place for stop in facts.stops))
    own = (place for place in places if place and failure.place and place.file == failure.place.file)
    signal_there = replace(signal, place=next(own, signal.place))
    if time.before(signal_there, failure) or (isinstance(failure, Death) and failure.how == "status" and signal.stop):
        return signal
    # A scheduler's notice can be written after the first debris. A fault in that very moment is unlikely.
    is_scheduled = signal.stop is not None and signal.stop.message.sure
    is_vague = failure.basis is Basis.SUGGESTED or (isinstance(failure, Error) and not failure.is_final)
    if time.about_then_or_later(signal, failure) and not time.before(failure, signal):
        return signal
    if is_scheduled and not (isinstance(failure, Error) and failure.nature == "own") and time.together(signal, failure):
        return signal
    return signal if is_vague and isinstance(failure, Error) and not failure.first.is_known else failure


def _first_error(one: Error, other: Error, time: _Time) -> Error | None:
    """Whether `one` explains `other`."""
    if one.basis is Basis.SUGGESTED or "survivable" in (one.nature, other.nature) or time.long_before(other, one):
        return None
    if time.long_before(one, other) and one.is_final and (one.printers or one.first.is_known):
        return one
    firmness = [_firmness(one, other), _firmness(other, one)]
    if firmness[0] != firmness[1]:
        return one if firmness[0] > firmness[1] else None
    return one if time.before(one, other) else None


def _firmness(error: Error, beside: Error) -> tuple[bool, ...]:
    """Of two errors close in time, the order says little if one is often an echo, or may have been caught."""
    message = error.first.event.message
    may_be_one_process = not (error.printers and beside.printers) or not error.printers.isdisjoint(beside.printers)
    return (
        error.basis is not Basis.SUGGESTED,
        message.cause == "gpu-fault",
        error.nature != "either",
        error.first.is_known and (may_be_one_process or not beside.is_final),
        error.is_final or error.first.is_known,
        error.nature != "either" or not message.fallback,
    )


def _death_or_error(death: Death, error: Error, time: _Time) -> Node | None:
    if error.basis is Basis.SUGGESTED:
        return death
    if death.ranks & (error.printers if death.number else error.ranks) or time.long_before(error, death):
        return error
    if error.nature == "either":
        return death
    is_anothers = bool(error.printers and death.ranks) or (death.how != "crash" and death.number != 1)
    if death.is_first and is_anothers and (error.nature == "unknown" or (error.printers and time.before(death, error))):
        return death
    return error


def _error_or_hang(error: Error, hang: Hang, time: _Time) -> Node | None:
    is_theirs = not error.printers.isdisjoint(hang.ranks)
    if type(hang) is Hang:  # only complaints, or a silence
        is_late = hang.waiting.stood_still and not error.first.is_known and error.nature != "own"
        if error.basis is Basis.SUGGESTED and (hang.waiting.stood_still or error.printers & hang.waiting.ranks):
            return hang
        return hang if is_late and time.before(hang, error) and error.printers & hang.waiting.ranks else error
    if isinstance(hang, Divergence) and error.first.event.message.cause in _MISMATCHES and hang.shown_by == "calls":
        return hang
    if error.basis is Basis.SUGGESTED:
        return hang if hang.waiting.stood_still or not is_theirs else error
    if error.nature == "either":
        is_its_own = is_theirs and not time.before(hang, error) and error.first.manner != "timeout"
        return error if is_its_own or (hang.basis is Basis.SUGGESTED and not is_theirs) else hang
    if is_theirs:  # a rank that was stuck fails too, once its peers have gone
        return hang if error.nature == "unknown" and hang.waiting.stood_still and time.before(hang, error) else error
    is_debris = time.before(hang, error) and hang.waiting.stood_still
    return hang if is_debris and (error.printers & hang.waiting.ranks or error.nature == "unknown") else error


def _death_or_hang(death: Death, hang: Hang, facts: Facts, time: _Time) -> Node:
    if not hang.waiting.stood_still:
        return death if death.is_first or hang.place or hang.basis is Basis.SUGGESTED else hang
    if any(stall.all_are_alive and stall.shows == "no-progress" for stall in hang.waiting.stalls):
        return hang
    if death.ranks and death.ranks <= hang.waiting.ranks - hang.ranks and not time.before(death, hang):
        return hang
    if death.how == "crash" or time.before(death, hang):
        return death
    # The launcher kills what is left after a timeout. Its first failure, though, was dead before that.
    before_a_waiter = death.is_first and any(not ended.ranks.isdisjoint(hang.waiting.ranks) for ended in facts.exits)
    is_on_record = (
        death.is_first and death.exits[0].is_singled_out and not any(s.all_are_alive for s in hang.waiting.stalls)
    )
    was_dead = (before_a_waiter or is_on_record or any(ended.is_first_failure for ended in death.exits)) and (
        (death.ranks or ranks_of(death.exits)) <= hang.ranks or not hang.ranks
    )
    has_own_status = death.how == "status" and death.number != 1 and not isinstance(hang, Divergence)
    is_unexplained = not isinstance(hang, Absence | Divergence) and death.how == "status"
    return death if was_dead or has_own_status or is_unexplained else hang
