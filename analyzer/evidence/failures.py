"""Which errors their printers did not get over. Logs also hold ones that were caught, wrapped, or only echoed."""

from collections.abc import Iterator
from itertools import pairwise

from msgspec.structs import replace

from stallscope.analyzer import catalogue
from stallscope.analyzer.evidence.completion import Ending
from stallscope.analyzer.evidence.exits import SIGABRT
from stallscope.analyzer.evidence.last_words import LastWords
from stallscope.analyzer.evidence.model import Exit, Failure, Manner, Nature
from stallscope.analyzer.evidence.order import Order
from stallscope.analyzer.records.events import LINES_IN_A_TRACEBACK, Event, printers
from stallscope.analyzer.records.frames import CallStack, tracebacks
from stallscope.analyzer.records.locations import UNSET_CLOCK_SECONDS
from stallscope.analyzer.records.output import Output
from stallscope.analyzer.records.resemblance import KnownProblems

_NATURES: dict[str, Nature] = {"fault": "own", "suspect": "either", "victim": "peer", "survivable": "survivable"}
_MANNERS: dict[str | None, Manner] = dict(
    zip(catalogue.checked("timeout", "peer-lost", "shut-down"), ("timeout", "lost", "left"), strict=True)
)
_ERROR_LINE = catalogue.Message(
    "given.error-line", "context", ("An error that stallscope does not know."), "any program", ()
)
_OF_A_HELPER = catalogue.Message(
    "given.helper-lost", "context", "A data loader's worker and its parent process lost their connection.", "Python", ()
)
_OF_THE_HOST = ("gpu-fault", "host-oom")
_LINES_TO_A_CHAIN = 4
_MOST_LOOKED_UP = 64
_LINES_OF_A_MESSAGE, _LINES_OF_A_LONG_MESSAGE = 3, 16  # an exception's text can take several


class Errors:
    def __init__(self, output: Output, ending: Ending, exits: list[Exit], last_words: LastWords, order: Order) -> None:
        self._progress, self._last_words = output.progress, last_words
        self._ending, self._exits, self._order = ending, exits, order
        self._last_errors = [event for event in output.events.all if event.is_raised or event.role == "victim"][-8:]
        self._stacks = tracebacks(output.tables["stacks"].filter("raised"))
        self._with_status_1 = {rank for ended in exits if ended.status == 1 for rank in (None, *ended.ranks)}
        peer_errors = [event for event in output.events.in_role("victim") if not self._was_outlived(event)]
        self._has_peer_errors, self._complainers = bool(peer_errors), printers(peer_errors)
        self.survived: list[Event] = []
        found = [each for own in output.events.by_printer.values() for each in self._of_printer(own)]
        found = _without_broken_pipes(self._without_those_gone_past(found))
        if any(not each.is_known and each.rank is not None for each in found):  # the others are the launcher's
            found = [each for each in found if each.is_known or each.rank is not None]
        found += self._error_lines({each.rank for each in found})
        self.fatal = sorted(found, key=lambda each: (each.location.file, each.location.line or 0))

    def stack_of(self, event: Event) -> CallStack | None:
        if (found := self._stacks.get((event.location.file, event.location.line))) is None:
            return None
        stack, pid, location = found
        return replace(stack, rank=event.rank, host=event.host, pid=pid, location=location)

    def _of_printer(self, events: list[Event]) -> Iterator[Failure]:
        errors = [event for event in events if event.role == "fault" or event.is_about("exception")]
        unknown: dict[object, Failure] = {}
        fatal: list[Event] = []  # the known ones since the last exception
        has_ended = False  # on a known error; it is costly to tell, and matters only to an exception after it
        for position, event in enumerate(events):
            role = event.role
            if role not in _NATURES and not event.is_about("exception"):
                continue
            if self._was_outlived(event) and not (errors and event is errors[-1] and self._was_flushed_after(event)):
                self.survived.append(event)
            elif role in _NATURES:
                if role != "survivable" and not event.says("python-warning") and event.message.kind != "command":
                    fatal.append(event)
                yield self._known(event)
            else:
                has_ended, fatal = has_ended or any(map(self._is_final, fatal)), []
                before, after = events[max(0, position - 2) : position], events[position + 1 : position + 4]
                is_echo = has_ended and _is_echo(event, before)
                if not is_echo and not _led_to_another(event, after) and self._ended(event):
                    # Of a rank's exceptions, all but the last were caught.
                    unknown[event.location if event.rank is None else None] = self._unknown(
                        event, events[max(0, position - 3) : position]
                    )
        yield from unknown.values()

    def _without_those_gone_past(self, failures: list[Failure]) -> list[Failure]:
        """A warning, or a line that the job went on after, is not what ended it while an exception is left."""
        raised = [each for each in failures if each.event.is_raised and not each.event.is_in_a_thread]
        outlived = {key for event in self.survived if event.is_raised for key in (event.template, event.detail)} - {
            None
        }
        has_a_kill = any(each.event.message.cause == "host-oom" and each.is_final for each in failures)

        def was_passed(failure: Failure) -> bool:
            event = failure.event
            if event.is_raised:  # it is logged whenever it happens
                if event.is_uncaught or self._ending.has_failed or not outlived:
                    return False
                is_routine = not outlived.isdisjoint((event.template, event.detail))
                return is_routine and bool(self._last_words.after(event.location, event.rank))
            if event.message.kind == "command":  # the shell goes on to the next
                return any(
                    event.location.is_before(f.location) and (f.rank is not None or f.event.is_raised)
                    for f in failures[-8:]
                )
            if failure.nature in ("peer", "survivable") or event.message.cause in _OF_THE_HOST:
                return False
            if event.says("python-warning"):
                return bool(raised) or has_a_kill
            return bool(raised) and self._went_on_until(raised[0], event)

        passed = {id(each) for each in failures if was_passed(each)}
        self.survived += (each.event for each in failures if id(each) in passed)
        return [each for each in failures if id(each) not in passed]

    def _went_on_until(self, exception: Failure, line: Event) -> bool:
        """Whether the job did new things between the two: many, or for long."""
        below = self._progress.statements_below(line.location, line.rank)
        new = [m for m in below if line.location.is_before(m.first_location) and not m.sounds_like_trouble]
        new = [mark for mark in new if not exception.location.is_before(mark.location)]
        is_long = exception.nature == "own" and any(
            self._order.is_long_before(mark.location, exception.location) for mark in new[:4]
        )
        return is_long or (len(new) >= _LINES_OF_A_LONG_MESSAGE and not line.says("own-error-form"))

    def _was_outlived(self, event: Event) -> bool:
        is_fatal = event.is_uncaught or event.says("aborts")
        went_on = not is_fatal and self._progress.went_on_after(event.location, event.rank)
        return self._ending.completion is not None or (went_on and not self._may_be_a_slow_clock(event))

    def _may_be_a_slow_clock(self, event: Event) -> bool:
        """The steps that seem to follow it are in another file, and the job ended then, or after waiting for it."""
        steps = self._progress.steps_by(event.rank) or self._progress.recent[-1:]
        if steps[-1].location.file == event.location.file or self._order.is_clearly_before(
            event.location, steps[-1].location
        ):
            return False
        if (above := self._progress.statement_above(event.location, event.rank)) and above.says("goes-on"):
            return False
        others = [other.location for other in self._last_errors if other.rank != event.rank]
        gaps = [gap for location in others if (gap := event.location.seconds_until(location)) is not None]
        was_its_last = event.rank is not None and self._progress.lines_after(event.location, event.rank) <= 0
        has_timed_out = was_its_last and len(gaps) > 2 and min(gaps[-3:]) > UNSET_CLOCK_SECONDS
        return has_timed_out or any(0 < abs(gap) <= UNSET_CLOCK_SECONDS for gap in gaps)

    def _was_flushed_after(self, error: Event) -> bool:
        """Python flushes stdout at exit, so all of a rank's progress can follow the traceback that it exits with."""
        complained = error.rank in self._complainers or (error.rank is None and self._has_peer_errors)
        if self._ending.completion or complained or self._progress.began_before(error.location):
            return False
        return error.rank in self._with_status_1

    def _ended(self, exception: Event) -> bool:
        """An uncaught exception ends in status 1, so a rank that spoke again before a signal had caught it."""
        was_signalled = self._exits and self._exits[0].signal not in (None, SIGABRT) and not self._with_status_1
        spoke_again = exception.rank is not None and self._last_words.after(exception.location, exception.rank)
        return exception.is_uncaught or not (spoke_again and was_signalled and not self._has_peer_errors)

    def _is_final(self, event: Event) -> bool:
        if event.is_in_a_thread or event.is_uncaught:
            return not event.is_in_a_thread
        later = [m for m in self._last_words.after(event.location, event.rank) if not m.is_alarming]
        logged = [mark for mark in later if mark.location.stamp or mark.is_routine]
        return len(logged) < _LINES_OF_A_MESSAGE and len(later) < _LINES_OF_A_LONG_MESSAGE

    def _known(self, event: Event) -> Failure:
        message, nature = event.message, _NATURES[event.role]
        manner = "timeout" if nature == "either" and message.cause == "straggler" else _MANNERS.get(message.topic)
        signature = message.cause or message.id
        is_final = nature == "peer" or self._is_final(event)
        return Failure(event, nature, signature, manner=manner, stack=self.stack_of(event), is_final=is_final)

    def _unknown(self, event: Event, before: list[Event]) -> Failure:
        choice = next(
            (each for each in before[-2:] if each.is_about("device-choice") and event.says("bad-index")), None
        )
        wrappers = (each for each in before[-2:] if each.says("wrapper") and each.is_just_above(event, 1))
        stack = self._first_raise(event, before) or self.stack_of(next(wrappers, event)) or self.stack_of(event)
        failure = _by_its_words(event, stack)
        return replace(failure, is_final=self._is_final(event), device_choice=choice)

    def _first_raise(self, event: Event, before: list[Event]) -> CallStack | None:
        """Where the user's code raised an exception that was then raised again, as a pool does with its workers'."""
        same = (one for one, link in pairwise(before) if one.text == event.text and link.is_about("chained"))
        return next((stack for stack in map(self.stack_of, same) if stack and stack.is_users), None)

    def _error_lines(self, have_failed: set[int | None]) -> Iterator[Failure]:
        """Native code has no traceback: a rank just ends on a line that is marked as an error."""
        ranks = sorted(self._progress.ranks - have_failed)
        marked = frozenset() if self._ending.completion else self._progress.ranks_that_said("error")
        for rank in filter(marked.__contains__, ranks if ranks or have_failed else [None]):
            words = self._last_words.of(rank)[-_LINES_OF_A_MESSAGE:]
            errors = [mark for mark in words if mark.says("error") and not mark.says("goes-on")]
            if errors and errors[-1] is words[-1] and not self._progress.went_on_after(errors[0].location, rank):
                event = replace(
                    Event.without_a_line(_ERROR_LINE, errors[0].location),
                    text=errors[0].text,
                    rank=rank,
                    signs=errors[0].signs,
                )
                yield replace(_by_its_words(event, None), is_final=event.says("fatal"))


def _by_its_words(event: Event, stack: CallStack | None) -> Failure:
    failure = Failure(event, "own", event.template, is_known=False, stack=stack)
    manner: Manner | None = "lost" if event.says("lost") else "timeout" if event.says("late") else None
    names = event.peers_named - {event.rank} if manner else frozenset()
    if event.says("plain-bug") and not (manner and (names or event.says("peers", "of-the-system"))):
        return failure
    waits_in = stack.waits_in if stack and not event.says("bad-argument") else None
    if manner and (waits_in or event.says("peers") or (names and event.rank is not None)):
        return replace(failure, nature="peer", manner=manner, names=names)
    return replace(failure, nature="either" if manner or waits_in == "collective" else "unknown", manner=manner)


def with_resembled_natures(failures: list[Failure], problems: KnownProblems) -> list[Failure]:
    """A known problem says more than plain words do about whether a rank only waited, and less than its stack."""
    unknown = {each.signature: each for each in failures if not each.is_known and each.nature != "own"}
    asked = [(each.event, each.stack) for each in list(unknown.values())[:_MOST_LOOKED_UP]]
    matches = (each for each in problems.resembled(asked) if not each.problem.is_general)
    roles = {each.line.template: each.problem.role for each in matches}

    def changed(failure: Failure) -> Failure:
        role, is_waiting = roles.get(failure.signature), failure.stack and failure.stack.waits_in
        if role == "victim" and failure.nature != "own":
            return replace(failure, nature="peer")
        if role == "fault" and failure.nature in ("peer", "either") and not (is_waiting or failure.names):
            return replace(failure, nature="unknown", manner=None)
        return failure

    return list(map(changed, failures))


def _without_broken_pipes(failures: list[Failure]) -> list[Failure]:
    """Python's own pipes join a rank to its loader's workers, not to other ranks. They break as either side ends."""
    broken = [
        failure
        for failure in failures
        if failure.stack and "multiprocessing/" in failure.stack.innermost and failure.event.says("broken-pipe")
    ]
    texts = {failure.event.text for failure in broken}  # interleaved tracebacks lose their frames
    return [failure for failure in failures if failure.event.text not in texts] or [
        Failure(replace(each.event, message=_OF_A_HELPER), "unknown", "", False, stack=each.stack, is_final=False)
        for each in broken[:1]
    ]


def _is_echo(exception: Event, before: list[Event]) -> bool:
    """Of a known error above. Without tags that can be another rank's, if this is a plain bug chained to nothing."""
    is_anothers = exception.rank is None and not any(event.is_about("chained") for event in before)
    return not (is_anothers and exception.says("plain-bug"))


def _led_to_another(exception: Event, after: list[Event]) -> bool:
    """It only wraps the next, or was handled. It is still the story if the one that it led to was cut off."""
    if exception.says("wrapper"):
        return any((e.role in _NATURES or e.is_about("exception")) and exception.is_just_above(e) for e in after)
    reach = _LINES_TO_A_CHAIN if exception.rank is None else LINES_IN_A_TRACEBACK
    was_handled = bool(after) and after[0].is_about("chained") and exception.is_just_above(after[0], reach)
    return was_handled and any(other.is_about("exception") or other.role != "context" for other in after)
