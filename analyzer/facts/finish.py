"""Whether the job ran to its end. Scripts say "finished" of epochs, downloads and failed runs too."""

import re

from msgspec import Struct

from stallscope.analyzer.facts import closing, totals
from stallscope.analyzer.facts.model import Basis, Exit
from stallscope.analyzer.printed import vocabulary
from stallscope.analyzer.printed.events import Event
from stallscope.analyzer.printed.output import Output
from stallscope.analyzer.printed.places import NO_FILE, Place
from stallscope.analyzer.printed.progress import Progress
from stallscope.analyzer.who.roster import Roster

_NAMES_THE_RUN = re.compile(r"(?i)train|tuning|experiment|run_stop|final step|/sec|bandwidth")
_OF_A_PART = re.compile(r"(?i)\b(?:epoch|round|fold|trial|stage)\W{0,3}[0-9]+\W{1,3}(?:of )?train")
_LINES_OF_EPILOGUE, _LAST_EXCEPTIONS = 30, 64


class Ending(Struct, frozen=True):
    has_failed: bool  # a launcher, a shell or the user says so
    finish: Place | None  # the job ran to its end, and nothing says otherwise
    is_confirmed: bool = False  # by more than a script's own print
    basis: Basis = Basis.STATED  # less if its last lines only look like an end
    work_done: Place | None = None  # training reached its end, whatever came after
    epoch_done: Place | None = None  # the only epoch did, and no line says whether more were to come
    failure: Place | None = None  # a line that says that the job failed


def read_ending(output: Output, roster: Roster, exits: list[Exit]) -> Ending:
    events, code = output.events, output.exit_code
    has_failed = bool(
        code
        or exits
        or events.about("job-failed", "ci-failed", "stopping-worker")
        or any(_was_obeyed(stop, output.progress) for stop in events.in_role("stop"))
        or any(event.code == "FAILED" for event in events.about("accounting"))
    )
    if (success := events.about("success")) and not code:
        return Ending(has_failed, success[-1].place, is_confirmed=True)
    said, counted = (
        _announcements(output),
        totals.counter_at_its_total(output.progress) or totals.step_at_its_limit(output),
    )
    work_done = counted or _said_by_all_who_failed(output, said, exits)
    epoch_done = totals.end_of_the_only_epoch(output.progress)
    failure = next((event.place for event in events.about("job-failed")), None)
    unfinished = Ending(has_failed, None, work_done=work_done, epoch_done=epoch_done, failure=failure)
    if has_failed or output.tables["waits"]["shutdown"].any():
        return unfinished
    announced, teardown = _announced(output, said), _all_left_in_order(output, roster)
    if code == 0 and _nothing_outweighs_exit_code_0(output):
        return Ending(False, announced or Place(NO_FILE, None, ""), is_confirmed=True)
    if output.timeline and output.timeline.has_waited:
        return Ending(False, None)
    if announced:
        is_at_rest = output.timeline is not None and not output.timeline.open_spans
        is_confirmed = bool(teardown) or is_at_rest or any(event.message.sure for event in said)
        return Ending(False, announced, is_confirmed, work_done=work_done)
    basis = Basis.STATED if teardown else Basis.INFERRED
    # PyTorch to 2.3 aborts its communicators at a normal exit too.
    closed = teardown or _all_closed_their_communicator(output, roster, "aborted")
    if not (implied := closed or counted or closing.summary(output.progress)):
        basis, implied = Basis.SUGGESTED, closing.last_line(output.progress, epoch_done) or closing.last_result(output)
    is_troubled = (
        not implied
        or _unresolved(output)
        or closing.ends_in_trouble(output.progress)
        or _last_warning(output, after=implied)
    )
    if is_troubled or (events.in_role("victim", "suspect") and not counted):
        return unfinished
    return Ending(False, implied, basis=basis, work_done=work_done)


def _was_obeyed(stop: Event, progress: Progress) -> bool:
    """A script can take a signal as a request to save, and train on."""
    return not (stop.is_about("prints.signalled") and progress.went_on_after(stop.place))


def _announcements(output: Output) -> list[Event]:
    said, progress = output.events.about("finished"), output.progress
    # A rank that fails or gives up leaves its process group too.
    if said and (output.events.in_role("victim") or closing.ends_in_trouble(progress)):
        said = [event for event in said if not event.is_about("pytorch.left-without-destroy")]
    # What is also printed in mid-run, such as each epoch's time, marks no end.
    recurring = {vocabulary.template(event.text) for event in said if _is_in_mid_run(event, len(said), progress)}
    raised = [e for e in output.events.all if e.is_raised and e.role != "harmless" and not e.is_in_a_thread]
    raised, said = raised[-_LAST_EXCEPTIONS:], [event for event in said if not _OF_A_PART.search(event.text)]
    return [
        event
        for event in said
        if vocabulary.template(event.text) not in recurring and not any(_winds_up(event, e, progress) for e in raised)
    ]


def _winds_up(said: Event, exception: Event, progress: Progress) -> bool:
    """A `finally` block, or the job's script, says that training is over however it ended."""
    is_next = exception.is_just_above(said, closing.KINDS_UNDER_A_HEADING) and exception.rank == said.rank
    steps = (mark.place for mark in progress.steps_by(said.rank))
    has_stepped = any(exception.place.is_before(step) and step.is_before(said.place) for step in steps)
    return is_next and not has_stepped and not said.message.sure


def _is_in_mid_run(event: Event, announcements: int, progress: Progress) -> bool:
    is_the_end = announcements == 1 and "train" in event.text.lower() and progress.got_no_further(event.place)
    # A library's record can be followed by the last steps' figures.
    is_the_end |= event.message.sure and progress.lines_after(event.place, event.rank) <= closing.KINDS_UNDER_A_HEADING
    return not is_the_end and progress.went_on_after(event.place, event.rank)


def _unresolved(output: Output) -> list[Event]:
    trouble = (
        event
        for event in output.events.all
        if event.role == "fault"
        or event.is_uncaught
        or (event.is_raised and event.role == "suspect")
        or event.is_about("exception", "shut-down", "timeout")
    )
    trouble = (event for event in trouble if event.role != "context" or not event.is_in_a_thread)
    return [event for event in trouble if event.is_uncaught or not output.progress.went_on_after(event.place)]


def _last_warning(output: Output, after: Place | None = None) -> Place | None:
    last = next(map(Place.of, output.tables["waits"].tail(1).iter_rows(named=True)), None)
    return last if last and (after is None or not last.is_before(after)) else None


def _announced(output: Output, said: list[Event]) -> Place | None:
    if not said:
        return None
    progress, unresolved, warning = output.progress, _unresolved(output), _last_warning(output)
    for event in unresolved:
        if event.is_about("shut-down") or (event.message.sure and progress.lines_after(event.place, event.rank) <= 0):
            return None  # a fatal error was the last that its process wrote
    last_trouble = [event.place for event in unresolved] + ([warning] if warning else [])
    never_began = not progress.recent and (output.events.about("may-block-start") or closing.ends_in_trouble(progress))
    for event in reversed(said):
        if any(event.place.is_before(place) for place in last_trouble):
            continue
        is_near_the_end = progress.lines_after(event.place, event.rank) <= _LINES_OF_EPILOGUE
        if _NAMES_THE_RUN.search(event.text):
            if is_near_the_end or progress.began_before(event.place):
                return event.place
        # A wrapper script prints "Done" whatever happened.
        elif is_near_the_end and not (unresolved or never_began) and (not warning or progress.went_on_after(warning)):
            later = (m for m in progress.kinds_by(event.rank, event.place.file) if event.place.is_before(m.place))
            return None if any(closing.begins_work(mark) for mark in later) else event.place
    return None


def _said_by_all_who_failed(output: Output, said: list[Event], exits: list[Exit]) -> Place | None:
    """Otherwise one rank has left the others behind."""
    said = [e for e in said if _NAMES_THE_RUN.search(e.text) and output.progress.began_before(e.place)]
    done = {event.rank for event in said}
    waiters = {event.rank for event in output.events.in_role("victim")}
    left_behind = waiters - (done if len(said) > 1 else done - {None})
    is_shared = None in done or len(done) > 1 or not any(ended.status == 1 for ended in exits)
    return said[-1].place if said and not left_behind and is_shared else None


def _all_left_in_order(output: Output, roster: Roster) -> Place | None:
    exits = output.events.about("clean-exit")
    if exits and sum(event.count for event in exits) == roster.world_size:
        return exits[-1].place
    return _all_closed_their_communicator(output, roster, "destroyed")


def _all_closed_their_communicator(output: Output, roster: Roster, state: str) -> Place | None:
    rows = output.tables["communicators"].filter(size=roster.world_size or 0, state=state)
    return Place.of(rows.row(-1, named=True)) if rows.height and frozenset(rows["comm_rank"]) == roster.ranks else None


def _nothing_outweighs_exit_code_0(output: Output) -> bool:
    """`train | tee log` gives 0 too, so an error at the end does."""
    progress = output.progress
    return all(
        progress.went_on_after(event.place)
        for event in output.events.all
        if event.role == "fault"
        or event.is_about("shut-down", "timeout")
        or (event.is_about("exception") and progress.lines_after(event.place, event.rank) <= 0)
    )
