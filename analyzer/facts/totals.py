"""Whether the job's counters reached their totals."""

import re
from itertools import pairwise

from stallscope.analyzer.facts.closing import OF_THE_START_UP
from stallscope.analyzer.printed.marks import Mark
from stallscope.analyzer.printed.output import Output
from stallscope.analyzer.printed.places import Place
from stallscope.analyzer.printed.progress import Progress

_HEADS_AN_EPOCH = re.compile(r"(?i)epoch\W*[0-9]+ ?(?:/|of) ?[0-9]+\W*$")
_BRIEF_BAR = re.compile(r"^\s*100%\|.*\[00:00<[^,]*,[^,]*\]\s*$")  # with no name or loss, it is a chore's


def counter_at_its_total(progress: Progress) -> Place | None:
    """On every rank that prints one. A bar that is full at the end of an epoch says nothing of the epochs to come."""
    full = _full_counter(progress)
    is_of_the_run = full and (not _open_epochs(full) or _counts_across_epochs(full, progress))
    return full.place if full and is_of_the_run else None


def step_at_its_limit(output: Output) -> Place | None:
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
    steps = {next((c.done for c in mark.counters if c.is_of_steps), None) for mark in progress.last_steps.values()}
    return progress.latest.place if steps == limits else None


def end_of_the_only_epoch(progress: Progress) -> Place | None:
    if not (full := _full_counter(progress)):
        return None
    epochs = {epoch for mark in (*progress.first, *progress.recent) for epoch in _open_epochs(mark)}
    return full.place if epochs in ({0}, {1}) else None


def _open_epochs(mark: Mark) -> list[int]:
    """Those that it gives no total for."""
    return [c.done for c in mark.counters if c.is_of_epochs and c.total is None and isinstance(c.done, int)]


def _counts_across_epochs(last: Mark, progress: Progress) -> bool:
    """It goes on rising where an epoch ends."""
    steps = [(_open_epochs(mark), mark.fractions[0][0]) for mark in progress.steps_by(last.rank) if mark.fractions]
    rises = all(one[1] < other[1] for one, other in pairwise(steps))
    return rises and any(one[0] != other[0] for one, other in pairwise(steps))


def _full_counter(progress: Progress) -> Mark | None:
    firsts = {mark.rank: mark for mark in reversed(progress.first)}
    last = progress.last_steps.values()
    are_full = all(
        _is_the_last_step(m, firsts.get(m.rank), progress) and not OF_THE_START_UP.search(m.text) for m in last
    )
    return progress.latest if are_full else None


def _is_the_last_step(mark: Mark, first: Mark | None, progress: Progress) -> bool:
    if _BRIEF_BAR.search(mark.text[-400:]):
        return False
    if _HEADS_AN_EPOCH.search(mark.text) and progress.lines_after(mark.place, mark.rank) <= 0:
        return False
    from_zero = {total for done, total in (first.fractions if first else ()) if done == 0}
    return bool(mark.fractions) and all(
        total > 1 and (done == total or (done == total - 1 and total in from_zero)) for done, total in mark.fractions
    )
