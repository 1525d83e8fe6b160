"""Whether the job ran to its end. Scripts say "finished" of epochs, downloads and failed runs too."""

import re
from dataclasses import dataclass
from itertools import pairwise

from stallscope.analyzer.facts.last_words import says_it_goes_on
from stallscope.analyzer.facts.model import Basis, Exit
from stallscope.analyzer.printed import vocabulary
from stallscope.analyzer.printed.events import Event
from stallscope.analyzer.printed.output import Output
from stallscope.analyzer.printed.places import NO_FILE, Place
from stallscope.analyzer.printed.progress import Mark, Progress
from stallscope.analyzer.who.roster import Roster

_NAMES_THE_RUN = re.compile(r"(?i)train|tuning|experiment|run_stop|final step|/sec|bandwidth")
_OF_A_PART = re.compile(r"(?i)\b(?:epoch|round|fold|trial|stage)\W{0,3}[0-9]+\W{1,3}(?:of )?train")
_BEGINS_WORK = re.compile(r"(?i)\b(?:start|load|build|initiali[sz]|prepar|creat|compil|launch)ing\b")
_HEADS_AN_EPOCH = re.compile(r"(?i)epoch\W*[0-9]+ ?(?:/|of) ?[0-9]+\W*$")
_LINES_OF_EPILOGUE, _LAST_EXCEPTIONS = 30, 64
_KINDS_IN_A_SUMMARY, _KINDS_UNDER_A_HEADING = 3, 16
_SUMMARY = re.compile(
    r"(?i)\b(?:average|avg|mean|total|overall|final|best)\b.{0,30}"
    r"\b(?:time|throughput|bandwidth|latency|speed|acc(?:uracy)?|loss|score|metrics?|results?)\b.*[0-9]|"
    r"\bjob (?:stats|statistics|results)\b|\b(?:end|finish)[ _]?time\b|\bending timing\b|"
    r"\bfinal_(?:loss|acc)|\bsummary: .*(?:loss|acc)"
)
_HEADS_A_SUMMARY = re.compile(
    r"(?i)\b(?:run|final|training|benchmark) (?:stats|statistics|summary|results)\b(?!.{0,12}(?:epoch|step|iter))"
)
_BRIEF_BAR = re.compile(r"^\s*100%\|.*\[00:00<[^,]*,[^,]*\]\s*$")  # with no name or loss, it is a chore's
_CLOSES = re.compile(
    r"(?i)^(?!.*(?:interrupt|signal|early|epoch|eval|valid))(?:.*\b(?:exiting|end (?:of )?train|goodbye|"
    r"final (?:model|checkpoint|weights)|test (?:acc|loss))|.*throughput.*[0-9]|"
    r"\{.*\b(?:loss|accuracy)['\"]: [0-9])"
)
_OF_THE_START_UP = re.compile(r"(?i)load|init|compil|build|prepar|token|warm|config|Namespace|estimat|expect|remain")
_STEP = re.compile(r"(?i)(?:step|iter(?:ation)?)\W{0,12}([0-9]{1,9})(?![0-9%]|\.[0-9])")
_EPOCH_WITHOUT_TOTAL = re.compile(r"(?i)epoch\W{0,4}([0-9]++)(?! ?/| of |\.[0-9])")


@dataclass(frozen=True)
class Ending:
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
    said, counted = _announcements(output), _counter_at_its_total(output.progress) or _step_at_its_limit(output)
    work_done = counted or _said_by_all_who_failed(output, said, exits)
    epoch_done = _end_of_the_only_epoch(output.progress)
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
    if not (implied := closed or counted or _closing_summary(output.progress)):
        basis, implied = Basis.SUGGESTED, _last_line_of_an_end(output.progress, unfinished.epoch_done)
    is_troubled = (
        not implied or _unresolved(output) or _ends_in_trouble(output.progress) or _last_warning(output, after=implied)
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
    if said and (output.events.in_role("victim") or _ends_in_trouble(progress)):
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
    is_next = exception.is_just_above(said, _KINDS_UNDER_A_HEADING) and exception.rank == said.rank
    steps = (mark.place for mark in progress.steps_by(said.rank))
    has_stepped = any(exception.place.is_before(step) and step.is_before(said.place) for step in steps)
    return is_next and not has_stepped and not said.message.sure


def _is_in_mid_run(event: Event, announcements: int, progress: Progress) -> bool:
    is_the_end = announcements == 1 and "train" in event.text.lower() and progress.got_no_further(event.place)
    # A library's record can be followed by the last steps' figures.
    is_the_end |= event.message.sure and progress.lines_after(event.place, event.rank) <= _KINDS_UNDER_A_HEADING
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
    never_began = not progress.recent and (output.events.about("may-block-start") or _ends_in_trouble(progress))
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
            return None if any(_BEGINS_WORK.search(mark.text[:200]) for mark in later) else event.place
    return None


def _said_by_all_who_failed(output: Output, said: list[Event], exits: list[Exit]) -> Place | None:
    """Otherwise one rank has left the others behind."""
    said = [e for e in said if _NAMES_THE_RUN.search(e.text) and output.progress.began_before(e.place)]
    done = {event.rank for event in said}
    waiters = {event.rank for event in output.events.in_role("victim")}
    left_behind = waiters - (done if len(said) > 1 else done - {None})
    is_shared = None in done or len(done) > 1 or not any(ended.status == 1 for ended in exits)
    return said[-1].place if said and not left_behind and is_shared else None


def _counter_at_its_total(progress: Progress) -> Place | None:
    """On every rank that prints one. A bar that is full at the end of an epoch says nothing of the epochs to come."""
    full = _full_counter(progress)
    is_of_the_run = full and (not _EPOCH_WITHOUT_TOTAL.search(full.text) or _counts_across_epochs(full, progress))
    return full.place if full and is_of_the_run else None


def _step_at_its_limit(output: Output) -> Place | None:
    """On every rank that prints steps. The limit is among the settings, and so above the first step."""
    progress = output.progress
    step_lines = {mark.place for mark in progress.recent}
    limits: set[int | None] = set()
    for event in output.events.about("step-limit"):
        # Every rank prints the same settings, and each look at the steps is over all ranks.
        if event.size not in limits and event.place not in step_lines and not progress.began_before(event.place):
            limits.add(event.size)
    if len(limits) != 1 or not progress.latest:
        return None
    steps = {int(found[1]) if (found := _STEP.search(mark.text)) else None for mark in progress.last_steps.values()}
    return progress.latest.place if steps == limits else None


def _counts_across_epochs(last: Mark, progress: Progress) -> bool:
    """It goes on rising where an epoch ends."""
    marks = [mark for mark in progress.steps_by(last.rank) if mark.fractions]
    steps = [(_EPOCH_WITHOUT_TOTAL.findall(mark.text), mark.fractions[0][0]) for mark in marks]
    rises = all(one[1] < other[1] for one, other in pairwise(steps))
    return rises and any(one[0] != other[0] for one, other in pairwise(steps))


def _end_of_the_only_epoch(progress: Progress) -> Place | None:
    full = _full_counter(progress)
    epochs = {
        epoch for mark in (*progress.first, *progress.recent) for epoch in _EPOCH_WITHOUT_TOTAL.findall(mark.text)
    }
    return full.place if full and epochs in ({"0"}, {"1"}) else None


def _full_counter(progress: Progress) -> Mark | None:
    last = progress.last_steps.values()
    are_full = all(_is_the_last_step(mark, progress) and not _OF_THE_START_UP.search(mark.text) for mark in last)
    return progress.latest if are_full else None


def _is_the_last_step(mark: Mark, progress: Progress) -> bool:
    if _BRIEF_BAR.search(mark.text[-400:]):
        return False
    if _HEADS_AN_EPOCH.search(mark.text) and progress.lines_after(mark.place, mark.rank) <= 0:
        return False
    first = next((own.fractions for own in progress.first if own.rank == mark.rank), [])
    from_zero = {total for done, total in first if done == 0}
    return bool(mark.fractions) and all(
        total > 1 and (done == total or (done == total - 1 and total in from_zero)) for done, total in mark.fractions
    )


def _last_line_of_an_end(progress: Progress, epoch_done: Place | None) -> Place | None:
    """A job that hangs between two epochs can end on such a line too."""
    steps = {mark.place for mark in progress.recent}
    last = [mark for mark in progress.last_words if (mark.place.file, mark.rank) in progress.last_steps]
    if epoch_done and all(mark.place in steps for mark in last):
        return epoch_done
    # The program that launched the ranks has no tag, and speaks again once they have returned.
    untagged = (m for m in progress.last_words if m.rank is None and (m.place.file, None) not in progress.last_steps)
    drivers = [mark for mark in untagged if _follows_every_step(mark, progress)]
    return _closing_line(last, progress) or _closing_line(drivers, progress)


def _follows_every_step(mark: Mark, progress: Progress) -> bool:
    return bool(progress.recent) and all(step.place.is_before(mark.place) for step in progress.recent)


def _closing_line(last_words: list[Mark], progress: Progress) -> Place | None:
    said = (progress.kinds_by(own.rank, own.place.file) for own in last_words)
    ends = [mark for own in said for mark in [each for each in own if vocabulary.is_statement(each.text)][-1:]]
    are_closing = all(_CLOSES.search(mark.text[:200]) and mark.since == mark.place.line for mark in ends)
    return ends[0].place if ends and are_closing else None


def _closing_summary(progress: Progress) -> Place | None:
    """Among a printer's very last lines, one that sums up, and that it never printed while it trained."""
    for last in progress.last_words:
        own = [mark for mark in progress.kinds_by(last.rank, last.place.file) if vocabulary.is_statement(mark.text)]
        for from_the_end, mark in enumerate(reversed(own[-_KINDS_UNDER_A_HEADING:])):
            text, is_last = mark.text[:200], from_the_end < (_KINDS_IN_A_SUMMARY if progress.recent else 1)
            sums_up = (
                _HEADS_A_SUMMARY.search(text) or (is_last and _SUMMARY.search(text))
            ) and not _OF_THE_START_UP.search(text)
            if sums_up and not any(mark.first_place.is_before(step.place) for step in progress.recent[-1:]):
                return mark.place
    return None


def _ends_in_trouble(progress: Progress) -> bool:
    """A wrapper script sums up whatever happened."""
    ends = (progress.kinds_by(last.rank, last.place.file)[-2 * _KINDS_IN_A_SUMMARY :] for last in progress.last_words)
    troubled = (
        m for own in ends for m in own if vocabulary.sounds_like_trouble(m.text) and not says_it_goes_on(m.text)
    )
    return any(not progress.went_on_after(mark.first_place) for mark in troubled)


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
