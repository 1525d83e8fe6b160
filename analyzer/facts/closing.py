"""Whether a job's last lines are those of an end, in words that no catalogue has."""

import re
from collections.abc import Callable
from itertools import tee

from stallscope.analyzer.facts.last_words import says_it_goes_on
from stallscope.analyzer.printed import vocabulary
from stallscope.analyzer.printed.marks import Mark
from stallscope.analyzer.printed.output import Output
from stallscope.analyzer.printed.places import Place
from stallscope.analyzer.printed.progress import Progress

_KINDS_IN_A_SUMMARY, KINDS_UNDER_A_HEADING = 3, 16
_NEARLY_ALL = 0.95  # a loop that prints every tenth batch does not print its last
_BEGINS_WORK = re.compile(r"(?i)\b(?:start|load|build|initiali[sz]|prepar|creat|compil|launch)ing\b")
_IS_UNDER_WAY = re.compile(
    r"(?i)(?:\.\.\.|…)\s*$|\b(?:sav|wait|sync|synchroniz|gather|upload|evaluat|runn)ing\b|\bstart\b"
)
_SUMMARY = re.compile(
    r"(?i)\b(?:average|avg|mean|total|overall|final|best)\b.{0,30}"
    r"\b(?:time|throughput|bandwidth|latency|speed|acc(?:uracy)?|loss|score|metrics?|results?)\b.*[0-9]|"
    r"\bjob (?:stats|statistics|results)\b|\b(?:end|finish)[ _]?time\b|\bending timing\b|"
    r"\bfinal_(?:loss|acc)|\bsummary: .*(?:loss|acc)"
)
_HEADS_A_SUMMARY = re.compile(
    r"(?i)\b(?:run|final|training|benchmark) (?:stats|statistics|summary|results)\b(?!.{0,12}(?:epoch|step|iter))"
)
_CLOSES = re.compile(
    r"(?i)^(?!.*(?:interrupt|signal|early|epoch|eval|valid))(?:.*\b(?:exiting|end (?:of )?train|goodbye|"
    r"final (?:model|checkpoint|weights)|test (?:acc|loss))|.*throughput.*[0-9]|"
    r"\{.*['\"]: \[?[0-9{]|"
    r".*\b(?:wrote|written|saved|generated)\b.*(?:result|report|summary|\.(?:json|csv|png|pdf|html)\b)|"
    r"Generated:$|.*\.(?:nsys-rep|qdrep)$)"  # Nsight Systems writes its report when the job has exited
)
_OF_AN_EVALUATION = re.compile(r"(?i)eval|valid|val_")
_IS_FINAL = re.compile(r"(?i)(?<![a-z])final(?![a-z])")
OF_THE_START_UP = re.compile(r"(?i)load|init|compil|build|prepar|token|warm|config|Namespace|estimat|expect|remain")


def summary(progress: Progress) -> Place | None:
    """Among a printer's very last lines, one that sums up, and that it never printed while it trained."""
    for last in _last_words_of(progress, lambda text: _HEADS_A_SUMMARY.search(text) or _SUMMARY.search(text[:200])):
        for from_the_end, mark in enumerate(reversed(_statements(last, progress)[-KINDS_UNDER_A_HEADING:])):
            text, is_last = mark.text[:200], from_the_end < (_KINDS_IN_A_SUMMARY if progress.recent else 1)
            sums_up = _HEADS_A_SUMMARY.search(text) or (is_last and _SUMMARY.search(text))
            if sums_up and not OF_THE_START_UP.search(text) and _is_new(mark, progress):
                return mark.place
    return None


def last_line(progress: Progress, epoch_done: Place | None) -> Place | None:
    """A job that hangs between two epochs can end on such a line too."""
    steps = {mark.place for mark in progress.recent}
    last = [mark for mark in progress.last_words if (mark.place.file, mark.rank) in progress.last_steps]
    if epoch_done and all(mark.place in steps for mark in last):
        return epoch_done
    # The program that launched the ranks has no tag, and speaks again once they have returned.
    untagged = (m for m in progress.last_words if m.rank is None and (m.place.file, None) not in progress.last_steps)
    drivers = [mark for mark in untagged if _follows_every_step(mark, progress)]
    return (
        _closing_line(last, progress) or _closing_line(drivers, progress) or _end_of_a_record(last + drivers, progress)
    )


def last_result(output: Output) -> Place | None:
    """The job left its loop, measured its model, and began nothing more.

    A result alone is not enough, since many jobs hang just after their first evaluation.
    """
    progress = output.progress
    stops = [e.place for e in output.events.about("prints.stopped-early") if not progress.went_on_after(e.place)]
    loops = [] if progress.recent else progress.evaluations[-1:]
    left = stops[-1:] + [mark.place for mark in loops if _is_nearly_through(mark)]
    printers = {(mark.place.file, mark.rank) for mark in loops} or progress.last_steps
    results = []
    if not left and not _last_words_of(progress, _IS_FINAL.search):
        return None
    for last in (mark for mark in progress.last_words if (mark.place.file, mark.rank) in printers):
        own = [mark for mark in _statements(last, progress) if _is_new(mark, progress)]
        measured = [mark for mark in own if vocabulary.gives_a_result(mark.text)]
        if not measured:
            continue
        result = measured[-1]
        if any(_is_at_work(mark) for mark in own if not mark.place.is_before(result.place)):
            return None
        if any(place.is_before(result.place) for place in left) or any(_IS_FINAL.search(m.text) for m in measured):
            results.append(result.place)
    return results[0] if results else None


def epilogue(progress: Progress) -> list[Mark]:
    """What the printer of the last step said after it, and had never said while it trained."""
    step = progress.latest
    return [m for m in _statements(step, progress) if step.place.is_before(m.first_place)] if step else []


def begins_work(mark: Mark) -> bool:
    return bool(_BEGINS_WORK.search(mark.text[:200]))


def ends_in_trouble(progress: Progress) -> bool:
    """A wrapper script sums up whatever happened."""
    troubled_ones = _last_words_of(progress, vocabulary.sounds_like_trouble)
    ends = (progress.kinds_by(last.rank, last.place.file)[-2 * _KINDS_IN_A_SUMMARY :] for last in troubled_ones)
    troubled = (
        m for own in ends for m in own if vocabulary.sounds_like_trouble(m.text) and not says_it_goes_on(m.text)
    )
    return any(not progress.went_on_after(mark.first_place) for mark in troubled)


def _statements(last: Mark, progress: Progress) -> list[Mark]:
    return progress.statements_by(last.rank, last.place.file)


def _last_words_of(progress: Progress, said: Callable[[str], object]) -> list[Mark]:
    ranks = progress.ranks_that_said(said)
    return [mark for mark in progress.last_words if mark.rank in ranks] if ranks else []


def _is_new(mark: Mark, progress: Progress) -> bool:
    """No line of its kind came before the last step."""
    return not any(mark.first_place.is_before(step.place) for step in progress.recent[-1:])


def _is_nearly_through(mark: Mark) -> bool:
    return all(done >= _NEARLY_ALL * total for done, total in mark.fractions)


def _is_at_work(mark: Mark) -> bool:
    return begins_work(mark) or bool(_IS_UNDER_WAY.search(mark.text[:200])) or not _is_nearly_through(mark)


def _follows_every_step(mark: Mark, progress: Progress) -> bool:
    return bool(progress.recent) and all(step.place.is_before(mark.place) for step in progress.recent)


def _end_of_a_record(last_words: list[Mark], progress: Progress) -> Place | None:
    """Results as indented JSON, where the job had printed none."""
    for last in (mark for mark in last_words if mark.text == "}"):
        own = [mark for mark in progress.kinds_by(last.rank, last.place.file) if _is_new(mark, progress)]
        is_closed = bool(own) and own[-1].place == last.place
        if is_closed and not any(_OF_AN_EVALUATION.search(mark.text) for mark in own):
            return last.place
    return None


def _closing_line(last_words: list[Mark], progress: Progress) -> Place | None:
    ends, again = tee(mark for last in last_words for mark in _statements(last, progress)[-1:])
    are_closing = all(_CLOSES.search(mark.text[:200]) and mark.since == mark.place.line for mark in ends)
    return next((mark.place for mark in again), None) if are_closing else None
