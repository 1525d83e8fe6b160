"""Whether the job ran to its end. Scripts say "finished" of epochs, downloads and failed runs too."""

from collections.abc import Iterator
from itertools import chain
from typing import Literal

from msgspec import Struct

from stallscope.analyzer.evidence.exits import is_outlived
from stallscope.analyzer.evidence.model import Exit, Strength
from stallscope.analyzer.identity.roster import Roster
from stallscope.analyzer.records.events import Event
from stallscope.analyzer.records.locations import NO_FILE, Location
from stallscope.analyzer.records.output import Output
from stallscope.analyzer.records.progress import Progress
from stallscope.analyzer.records.sampled_lines import SampledLine

_LINES_OF_EPILOGUE, _LAST_EXCEPTIONS = 30, 64
_KINDS_IN_A_SUMMARY, _KINDS_UNDER_A_HEADING = 3, 16
_NEARLY_ALL = 0.95  # a loop that prints every tenth batch does not print its last
_Source = Literal["exit", "words", "words-alone", "teardown", "counter", "summary", "last-line"]


class Completion(Struct, frozen=True):
    """Evidence that the job ran to its end. `blame/` weighs it against the rest."""

    location: Location
    shown_by: _Source
    strength: Strength
    is_confirmed: bool = False  # by more than a script's own print


class Ending(Struct, frozen=True):
    has_failed: bool  # a launcher, a shell or the user says so
    completion: Completion | None
    work_done: Location | None  # training reached its end, whatever came after
    epoch_done: Location | None  # the only epoch did, and no line says whether more were to come
    failure: Location | None  # a line that says that the job failed


def read_ending(output: Output, roster: Roster, exits: list[Exit]) -> Ending:
    events, progress, training = output.events, output.progress, output.progress.training
    has_failed = bool(
        output.exit_code
        or exits
        or events.about("job-failed", "ci-failed", "stopping-worker")
        or not all(is_outlived(stop, progress) for stop in events.in_role("stop"))
        or any(event.code == "FAILED" for event in events.about("accounting"))
    )
    last = training.ends[-1].location if training.ends else None
    counted = (
        last if training.is_done or {m.step for m in training.ends} == {_limit(output, "step-limit") or -1} else None
    )
    epoch_done = last if training.is_at_its_total and training.has_one_epoch else None
    is_short = training.is_short and not counted and not _early_stops(output)
    # A `finally` block prints totals however far training got.
    said = [e for e in _announcements(output) if not (is_short and e.is_about("prints.finished")) or e.says("finished")]
    completion = None
    if (success := events.about("success")) and not output.exit_code:
        completion = Completion(success[-1].location, "exit", Strength.STATED, True)
    elif not (has_failed or output.tables["waits"]["shutdown"].any()):
        completion = _stated(output, roster, said, is_short) or _implied(output, roster, counted, epoch_done, is_short)
        completion = None if completion and _is_at_work_after(completion, progress) else completion
    failure = next((event.location for event in events.about("job-failed")), None)
    return Ending(
        has_failed,
        completion,
        counted or (None if is_short else _said_by_all_who_failed(output, said, exits)),
        epoch_done,
        failure,
    )


def _stated(output: Output, roster: Roster, said: list[Event], is_short: bool) -> Completion | None:
    announced = _announced(output, said)
    if output.exit_code == 0 and not any(_outweighs_exit_code_0(e, output.progress) for e in output.events.all):
        return Completion(announced or Location(NO_FILE, None, ""), "exit", Strength.STATED, True)
    is_at_rest = output.timeline is not None and not output.timeline.open_spans
    is_confirmed = bool(_all_left_in_order(output, roster)) or is_at_rest or any(e.message.sure for e in said)
    if announced and is_short and not is_confirmed and all(event.is_about("prints.finished") for event in said):
        return Completion(announced, "words-alone", Strength.SUGGESTED)
    return Completion(announced, "words", Strength.STATED, is_confirmed) if announced else None


def _is_at_work_after(completion: Completion, progress: Progress) -> bool:
    """A file ends on a progress bar that began later, and is short of its total."""
    bars = (mark for mark in progress.last_words if mark.left and not _is_nearly_through(mark))
    return completion.shown_by != "exit" and any(completion.location.is_before(mark.location) for mark in bars)


def _implied(
    output: Output, roster: Roster, counted: Location | None, epoch_done: Location | None, is_short: bool
) -> Completion | None:
    progress = output.progress

    def candidates() -> Iterator[tuple[Location | None, _Source, Strength]]:
        yield _all_left_in_order(output, roster), "teardown", Strength.STATED
        yield counted, "counter", Strength.INFERRED
        if not is_short:
            yield (
                _all_closed(output, roster, "aborted"),
                "teardown",
                Strength.INFERRED,
            )  # as PyTorch to 2.3 does at exit
            yield _summary(progress), "summary", Strength.INFERRED
            yield (
                _closing_line(progress, epoch_done) or _last_result(output) or _last_round(output),
                "last-line",
                Strength.SUGGESTED,
            )

    found = next(
        (Completion(location, source, strength) for location, source, strength in candidates() if location), None
    )
    if found is None or _unresolved(output) or _ends_in_trouble(progress, found.location if counted else None):
        return None
    is_warned_later = (warning := _last_warning(output)) and not warning.is_before(found.location)
    return None if is_warned_later or (output.events.in_role("victim", "suspect") and not counted) else found


def _limit(output: Output, topic: str) -> int | None:
    """The one that the settings give, above the first step."""
    firsts = {event.size: event.location for event in reversed(output.events.about(topic))}
    limits = [
        size
        for size, location in firsts.items()
        if all(not m.location.is_before(location) and m.location != location for m in output.progress.first[:1])
    ]
    return limits[0] if len(limits) == 1 else None


def _early_stops(output: Output) -> list[Location]:
    stops = (event.location for event in output.events.about("prints.stopped-early"))
    return [location for location in stops if not output.progress.went_on_after(location)]


def _announcements(output: Output) -> list[Event]:
    said, progress = output.events.about("finished"), output.progress
    # A rank that fails or gives up leaves its process group too.
    if said and (output.events.in_role("victim") or _ends_in_trouble(progress)):
        said = [event for event in said if not event.is_about("pytorch.left-without-destroy")]
    # What is also printed in mid-run, such as each epoch's time, marks no end.
    recurring = {event.template for event in said if _is_in_mid_run(event, len(said), progress)}
    raised = [e for e in output.events.all if e.is_raised and e.role != "harmless" and not e.is_in_a_thread]
    return [
        event
        for event in said
        if not event.says("of-a-part")
        and event.template not in recurring
        and not any(_winds_up(event, exception, progress) for exception in raised[-_LAST_EXCEPTIONS:])
    ]


def _winds_up(said: Event, exception: Event, progress: Progress) -> bool:
    """A `finally` block, or the job's script, says that training is over however it ended."""
    is_next = exception.is_just_above(said, _KINDS_UNDER_A_HEADING) and exception.rank == said.rank
    steps = (mark.location for mark in progress.steps_by(said.rank))
    has_stepped = any(exception.location.is_before(step) and step.is_before(said.location) for step in steps)
    return is_next and not has_stepped and not said.message.sure


def _is_in_mid_run(event: Event, announcements: int, progress: Progress) -> bool:
    is_the_end = announcements == 1 and event.says("training") and progress.got_no_further(event.location)
    # A library's record can be followed by the last steps' figures.
    is_the_end |= event.message.sure and progress.lines_after(event.location, event.rank) <= _KINDS_UNDER_A_HEADING
    return not is_the_end and progress.went_on_after(event.location, event.rank)


def _unresolved(output: Output) -> list[Event]:
    """The errors that training did not outlive."""
    trouble = (
        event
        for event in output.events.all
        if event.role == "fault"
        or event.is_uncaught
        or (event.is_raised and event.role == "suspect")
        or event.is_about("exception", "shut-down", "timeout")
    )
    trouble = (event for event in trouble if event.role != "context" or not event.is_in_a_thread)
    return [event for event in trouble if event.is_uncaught or not output.progress.went_on_after(event.location)]


def _last_warning(output: Output) -> Location | None:
    return next(map(Location.of, output.tables["waits"].tail(1).iter_rows(named=True)), None)


def _announced(output: Output, said: list[Event]) -> Location | None:
    """The last announcement that no trouble follows, or outweighs."""
    if not said:
        return None
    progress, unresolved, warning = output.progress, _unresolved(output), _last_warning(output)
    if any(
        e.is_about("shut-down") or (e.message.sure and progress.lines_after(e.location, e.rank) <= 0)
        for e in unresolved
    ):
        return None  # a fatal error was the last that its process wrote
    trouble = [event.location for event in unresolved] + ([warning] if warning else [])
    never_began = not progress.recent and (output.events.about("may-block-start") or _ends_in_trouble(progress))
    is_clean = not (unresolved or never_began) and (not warning or progress.went_on_after(warning))
    for event in (event for event in reversed(said) if not any(map(event.location.is_before, trouble))):
        is_near_the_end = progress.lines_after(event.location, event.rank) <= _LINES_OF_EPILOGUE
        if event.message.sure or (
            event.says("training") and (is_near_the_end or progress.began_before(event.location))
        ):
            return event.location
        if is_near_the_end and is_clean:  # a wrapper script prints "Done" whatever happened
            later = progress.statements_below(event.location, event.rank)
            return None if any(mark.says("begins-work") for mark in later) else event.location
    return None


def _said_by_all_who_failed(output: Output, said: list[Event], exits: list[Exit]) -> Location | None:
    """Otherwise one rank has left the others behind."""
    said = [event for event in said if event.says("training") and output.progress.began_before(event.location)]
    done = {event.rank for event in said}
    waiters = {event.rank for event in output.events.in_role("victim")}
    left_behind = waiters - (done if len(said) > 1 else done - {None})
    is_shared = None in done or len(done) > 1 or not any(ended.status == 1 for ended in exits)
    return said[-1].location if said and not left_behind and is_shared else None


def _all_left_in_order(output: Output, roster: Roster) -> Location | None:
    exits = output.events.about("clean-exit")
    count = sum(event.count for event in exits)
    if exits and (count == roster.world_size if roster.world_size else count >= max(2, len(roster.ranks))):
        return exits[-1].location
    return _all_closed(output, roster, "destroyed")


def _all_closed(output: Output, roster: Roster, state: str) -> Location | None:
    rows = output.tables["communicators"].filter(size=roster.world_size or 0, state=state)
    return (
        Location.of(rows.row(-1, named=True)) if rows.height and frozenset(rows["comm_rank"]) == roster.ranks else None
    )


def _outweighs_exit_code_0(event: Event, progress: Progress) -> bool:
    """`train | tee log` gives 0 too, so an error at the end does."""
    is_last = event.is_about("exception") and progress.lines_after(event.location, event.rank) <= 0
    is_error = event.role == "fault" or event.is_about("shut-down", "timeout") or is_last
    return is_error and not progress.went_on_after(event.location)


def _epilogues(progress: Progress, *signs: str) -> Iterator[list[SampledLine]]:
    """Of each process that has said such a thing: its statements of kinds that did not come before the last step."""
    ranks = progress.ranks_that_said(*signs)
    for last in (mark for mark in progress.last_words if mark.rank in ranks) if ranks else ():
        own = progress.statements_by(last.rank, last.location.file)
        yield [m for m in own if not any(m.first_location.is_before(step.location) for step in progress.recent[-1:])]


def _ends_in_trouble(progress: Progress, done: Location | None = None) -> bool:
    """A wrapper script sums up whatever happened. Once training is `done`, only an error's level counts."""
    ranks = progress.ranks_that_said("error", *(() if done else ("trouble",)))
    ends = (progress.kinds_by(m.rank, m.location.file) for m in progress.last_words if m.rank in ranks)
    last = (mark for own in ends for mark in own[-2 * _KINDS_IN_A_SUMMARY :])
    troubled = (mark for mark in last if (mark.says("error") if done else mark.sounds_like_trouble))
    return any(not mark.says("goes-on") and not progress.went_on_after(mark.first_location) for mark in troubled)


def _summary(progress: Progress) -> Location | None:
    """Among a process's very last lines, one that sums up."""
    for own in _epilogues(progress, "summary", "summary-heading"):
        for from_the_end, mark in enumerate(reversed(own[-_KINDS_UNDER_A_HEADING:])):
            is_last = from_the_end < (_KINDS_IN_A_SUMMARY if progress.recent else 1)
            sums_up = mark.says("summary-heading") or (is_last and mark.says("summary") and mark.epoch is None)
            if sums_up and not mark.says("start-up"):
                return mark.location
    return None


def _closing_line(progress: Progress, epoch_done: Location | None) -> Location | None:
    """A job that hangs between two epochs can end on such a line too."""
    if not (epoch_done or progress.ranks_that_said("closing")):
        return None
    steps = {mark.location for mark in progress.recent}
    trainers = [mark for mark in progress.last_words if (mark.location.file, mark.rank) in progress.last_steps]
    if epoch_done and all(mark.location in steps for mark in trainers):
        return epoch_done
    # The program that launched the ranks has no tag, and speaks again once they have returned.
    untagged = (
        mark
        for mark in progress.last_words
        if mark.rank is None and (mark.location.file, None) not in progress.last_steps
    )
    drivers = [mark for mark in untagged if steps and all(step.is_before(mark.location) for step in steps)]
    for group in (trainers, drivers):
        ends = (mark for last in group for mark in progress.statements_by(last.rank, last.location.file)[-1:])
        if (first := next(ends, None)) and all(
            m.says("closing") and not m.says("in-mid-run") and m.since == m.location.line for m in chain([first], ends)
        ):
            return first.location
    return None


def _last_result(output: Output) -> Location | None:
    """The job left its loop, measured its model, and began nothing more.

    A result alone is not enough, since many jobs hang just after their first evaluation.
    """
    progress = output.progress
    loops = [] if progress.recent else progress.evaluations[-1:]
    left = _early_stops(output)[-1:] + [mark.location for mark in loops if _is_nearly_through(mark)]
    found = None
    for own in _epilogues(progress, "result") if left or progress.ranks_that_said("final") else ():
        measured = [mark for mark in own if mark.says("result")]
        if not measured or not (progress.recent or loops):
            continue
        later = (mark for mark in own if not mark.location.is_before(measured[-1].location))
        if any(mark.says("begins-work", "under-way") or not _is_nearly_through(mark) for mark in later):
            return None
        if any(location.is_before(measured[-1].location) for location in left) or any(
            mark.says("final") for mark in measured
        ):
            found = found or measured[-1].location
    return found


def _last_round(output: Output) -> Location | None:
    """Training was within one line of its total or its limit, and a result or a save followed."""
    progress, training = output.progress, output.progress.training
    if not training.ends:
        return None
    last = training.ends[-1]
    is_last_epoch = training.is_in_epoch(last.epochs or _limit(output, "epoch-limit") or -1)
    is_near = training.is_near(_limit(output, "step-limit"))
    is_near |= training.is_near(last.total) and (last.epoch is None or is_last_epoch)
    later = [
        mark
        for mark in progress.statements_below(last.location, last.rank)
        if mark.says("result", "checkpoint", "closing")
    ]
    return later[-1].location if later and (is_near or (is_last_epoch and last.total is None)) else None


def _is_nearly_through(mark: SampledLine) -> bool:
    return (mark.step or 0) >= _NEARLY_ALL * (mark.total or 0)
