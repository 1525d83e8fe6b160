"""Runs appended to one file, as nohup and `>>` leave them: a start-up banner after an end begins a new one."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Container, Iterator, Mapping, Sequence

import polars as pl

from stallscope.analyzer.records.events import Event, Events
from stallscope.analyzer.records.locations import UNSET_CLOCK_SECONDS, Location, may_be_a_zone
from stallscope.analyzer.records.output import Start
from stallscope.analyzer.records.progress import Progress
from stallscope.analyzer.records.sampled_lines import SampledLine
from stallscope.analyzer.records.series import Training
from stallscope.analyzer.records.severity import LINE_KEY
from stallscope.analyzer.records.words import Worded
from stallscope.parsers.lines.signs import has
from stallscope.parsers.vocabulary import mask

GRACE_SECONDS = 120  # ranks that are told to stop go on for a while
_OPENING_LINES = 3
_LINES_THAT_MAKE_A_START_UP = 3
_LINES_OF_A_SHORT_RUN = 100
_SECONDS_BETWEEN_RUNS, _SHARE_AFTER_A_PAUSE = 30, 0.75
_DIGITS_OF_ONE_OCCASION = 12
_KIND = pl.col("series")
_FEWEST_START_UP_LINES, _LINES_OF_A_WHOLE_START_UP = 2, 8
_NOT_ORDINARY = ("launcher", "no-statement", "stall-warning")
_MAY_BE_START_UP = ~has(*_NOT_ORDINARY, "error", "plain-bug", "trouble")
_BURST = ("steps", "ends", "pauses")


def by_banners(banners: Sequence[Location], work: Sequence[int], rows: pl.DataFrame) -> Iterator[Start]:
    """A launcher's own first line. `work` are the lines of steps and ends, and `rows` the file's records."""
    began, bare = 0, set(rows.filter(has("banner"))["line"])
    for banner in banners:
        line = banner.line or 0
        # A launcher that prints to buffered stdout shows its banner only as it exits.
        is_logged = banner.stamp and line not in bare  # a bare one has a wrapper's time
        begins_something = is_logged or bisect_left(work, line) < len(work)
        if begins_something and bisect_left(work, began + 1) < bisect_left(work, line):
            if not _is_another_nodes(rows.filter(pl.col("line") >= began), line):
                yield Start("new-run", line, banner)
            began = line


def by_start_up_lines(
    start_up: pl.DataFrame, progress: Progress, ends: Sequence[Location], raised: Container[Location]
) -> Iterator[Start]:
    """The lines with which the file began come again: after an end, before steps that start over, or all of them."""
    steps = progress.training.rows
    rows = _in_bursts(start_up.filter(_MAY_BE_START_UP), steps, ends)
    first, *later = rows.partition_by(_BURST) or [rows]
    kinds, began = first["series"].unique(maintain_order=True), first
    # What a job's script prints once, before it launches several, says nothing.
    recurring = rows.filter(pl.col("line").max().over(_KIND) - pl.col("line").min().over(_KIND) > pl.len().over(_KIND))
    # With no step to end the start-up, what is first printed late in a long run belongs to its tear-down.
    halfway = (
        max(min(end.line or 0 for end in ends) // 2, _LINES_OF_A_SHORT_RUN) if ends and steps.is_empty() else 1 << 32
    )
    recurring = recurring.filter(pl.col("line").min().over(_KIND) < halfway)
    amid_training = kinds.clear()  # as a loader's workers print them in each epoch
    for burst in later:
        at, own = burst["steps"][0], burst["series"].implode()
        known = recurring.filter(pl.col("line") < burst["line"][0], pl.col("steps") == 0)["series"].unique(
            maintain_order=True
        )
        known = (
            known.filter(known.is_in(began["series"].implode()))
            if began["series"].n_unique() > _OPENING_LINES
            else known
        )
        known = known.filter(~known.is_in(amid_training.implode()))
        again = known.is_in(own)
        is_most = again.sum() >= max(_FEWEST_START_UP_LINES, len(known) / 2) and again.head(_OPENING_LINES).any()
        share = (
            _SHARE_AFTER_A_PAUSE
            if (burst["steps"][0], burst["ends"][0]) == (began["steps"][0], began["ends"][0])
            else 1
        )
        is_whole = kinds.is_in(own).sum() >= max(share * len(kinds), _LINES_OF_A_WHOLE_START_UP)
        between = (end for end in ends if began["line"][0] < (end.line or 0) < burst["line"][0])
        # Without tags, one rank's traceback can come before another's start-up, which then lacks the file's first line.
        is_after_an_end = any(end not in raised or kinds[0] in burst["series"] for end in between) or _starts_over(
            steps, began["steps"][0], at
        )
        if ((is_most and is_after_an_end) or is_whole) and not _is_another_nodes(rows, burst["line"][0]):
            yield Start("new-run", burst["line"][0], Location.of(burst.row(0, named=True)))
            began, amid_training = burst, kinds.clear()
        elif began["steps"][0] < at < steps.height and not is_after_an_end and again.sum() <= _OPENING_LINES:
            amid_training = pl.concat([amid_training, burst["series"]]).unique()


def _in_bursts(start_up: pl.DataFrame, steps: pl.DataFrame, ends: Sequence[Location]) -> pl.DataFrame:
    """The rows that are no step or end, with the number of `steps`, `ends` and `pauses` before each."""
    at_steps = steps.select(LINE_KEY).to_series().sort()
    at_ends = pl.Series(sorted((end.file << 32) + (end.line or 0) for end in ends), dtype=at_steps.dtype)
    rows = start_up.filter(~LINE_KEY.is_in(pl.concat([at_steps, at_ends]).implode()))
    keys = rows.select(LINE_KEY).to_series()
    is_late = pl.col("time").forward_fill().diff().dt.total_seconds() > _SECONDS_BETWEEN_RUNS
    pauses = (is_late & (_KIND.first() == _KIND)).fill_null(False).cum_sum().over("file")
    return rows.with_columns(steps=at_steps.search_sorted(keys), ends=at_ends.search_sorted(keys), pauses=pauses)


def files_with_start_up_lines(start_up: pl.DataFrame, counting: pl.DataFrame, ends: Sequence[Location]) -> set[int]:
    """Those in which `by_start_up_lines` may find a start, told for all files at once."""
    if start_up.is_empty():
        return set()
    rows = start_up.select("file", "line", "time", "series", "signs").filter(_MAY_BE_START_UP)
    repeated = rows.group_by("file", "series").len().filter(pl.col("len") > 1)
    files = repeated.filter(pl.len().over("file") >= _FEWEST_START_UP_LINES)["file"].unique()
    if files.is_empty():
        return set()
    is_wanted = pl.col("file").is_in(files.implode())
    steps = Training(counting.filter(is_wanted), each_file_alone=True).rows
    step, epoch = pl.col("step"), pl.col("epoch")
    step_falls, epoch_falls = ((each.drop_nulls().diff() < 0).any() for each in (step, epoch))
    falls = steps.group_by("file").agg(falls=epoch_falls | (step_falls & (step.is_not_null() & epoch.is_null()).any()))
    kinds = (
        _in_bursts(rows.filter(is_wanted), steps, ends)
        .with_columns(
            burst=pl.struct(_BURST).rle_id(),
            is_early=pl.col("steps") == pl.col("steps").min().over("file"),
            has_an_end=(pl.col("ends").min() < pl.col("ends").max()).over("file"),
        )
        .group_by("file", "series")
        .agg(pl.col("is_early", "has_an_end").any(), recurs=pl.col("burst").min() < pl.col("burst").max())
        .filter("is_early", "recurs")
    )
    may_have_ended = pl.col("has_an_end") | pl.col("file").is_in(falls.filter("falls")["file"].implode())
    fewest = pl.when(may_have_ended).then(_FEWEST_START_UP_LINES).otherwise(_LINES_OF_A_WHOLE_START_UP)
    return set(kinds.filter(pl.len().over("file") >= fewest)["file"].unique())


def _starts_over(steps: pl.DataFrame, began: int, at: int) -> bool:
    """At that row. A loader's workers print the start-up again in each epoch, but then the epoch goes on rising."""
    if not began < at < steps.height:
        return False
    after = steps.slice(at, _LINES_OF_A_SHORT_RUN)
    before = steps[began:at].filter(pl.col("series").is_in(after["series"].implode()))
    falls = [
        after[name].drop_nulls().head(1) < before[name].drop_nulls().tail(1)
        for name in ("epoch", "step")
        if after[name].count() and before[name].count()
    ]
    return bool(falls) and falls[0][0]


def by_repeated_lines(ends: Sequence[Location], progress: Progress, rows: pl.DataFrame) -> Start | None:
    """The last end after which the file's first line, or several others of the start-up, come again."""
    lines = [end.line or 0 for end in ends]
    # With no step to end the start-up, what is first printed late in a long run belongs to its tear-down.
    halfway = max(lines[0] // 2, _LINES_OF_A_SHORT_RUN)
    trained_from = min((mark.location.line or 0 for mark in progress.first), default=halfway)
    again: dict[int, list[SampledLine]] = defaultdict(list)
    for mark in progress.kinds_where(pl.col("since") < min(lines[0], trained_from)):
        before = bisect_left(lines, mark.location.line or 0) - 1
        if before >= 0 and _is_ordinary(mark):
            again[lines[before]].append(mark)
    for end, marks in sorted(again.items(), reverse=True):
        first = marks[0].location
        kinds = [mark.template for mark in marks]
        # Ranks print their first lines in another order each time.
        is_opening = any(
            (mark.since or 0) <= _OPENING_LINES for mark, kind in zip(marks, kinds, strict=True) if kind == kinds[0]
        )
        is_start_up = len(set(kinds)) >= _LINES_THAT_MAKE_A_START_UP
        went_on = any(end < (step.location.line or 0) < (first.line or 0) for step in progress.recent)
        if (is_opening or is_start_up) and not went_on and not _is_another_nodes(rows, first.line or 0):
            return Start("new-run" if is_opening else "restart", first.line or 0, first)
    return None


def files_with_repeated_lines(activity: pl.DataFrame, first_ends: Mapping[int, int]) -> set[int]:
    """Those in which `by_repeated_lines` may find a start, told for all files at once."""
    if not first_ends:
        return set()
    end = pl.col("file").replace_strict(first_ends, default=None, return_dtype=pl.UInt32)
    is_again = (pl.col("mark") == "kind") & end.is_between("since", "line", closed="none")
    return set(activity.select(pl.col("file").filter(is_again & ~has("error", *_NOT_ORDINARY)).unique())["file"])


def by_the_last_error(exceptions: pl.DataFrame) -> Start | None:
    """In a file that is known to hold many runs and has no launcher's lines, a bug of another kind is another run's."""
    rows = exceptions.rows(named=True)
    if not rows or not rows[-1]["signs"] & mask("plain-bug"):
        return None
    last = Worded(text=rows[-1]["text"]).template
    other = next((row for row in reversed(rows) if Worded(text=row["text"]).template != last), None)
    return Start("new-run", other["line"] + 1, Location.of(rows[-1])) if other else None


def is_within_one_error(start: Start, errors: pl.DataFrame) -> bool:
    """Whether an error comes again after it with the same figures, such as a pid, as one that is passed on does."""
    before, after = (
        set(errors.filter(side)["text"]) for side in (pl.col("line") < start.line, pl.col("line") >= start.line)
    )
    return any(sum(map(str.isdigit, text)) >= _DIGITS_OF_ONE_OCCASION for text in before & after)


def without_earlier_ends(events: list[Event], progress: Progress) -> list[Event]:
    """A launcher's own file cannot be split by its lines. An end that training followed for long is another run's."""
    latest = progress.latest
    if latest is None:
        return events

    def is_old(event: Event) -> bool:
        if event.location.file == latest.location.file or not (
            event.role == "stop" or event.is_about("exit", "job-failed")
        ):
            return False
        seconds = event.location.seconds_until(latest.location) or 0
        return seconds > GRACE_SECONDS and (event.location.is_utc or not may_be_a_zone(seconds))

    return [event for event in events if not is_old(event)]


def without_the_last_runs_report(
    events: list[Event], progress: Progress, earlier: Events, divided_files: set[int]
) -> list[Event]:
    """A launcher's file with one report of an end: it is the earlier run's, if only that has errors."""
    reports = [e for e in events if e.role == "stop" or e.is_about("exit", "first-exit", "job-failed", "cleanup")]
    has_errors = any(
        (event.is_raised or event.role in ("fault", "victim"))
        and not progress.went_on_after(event.location, event.rank)
        for event in events
    )
    is_unreported = any(event.is_raised for event in earlier.all) and not (
        earlier.about("exit", "first-exit") or earlier.in_role("stop")
    )
    files = {event.location.file for event in reports}
    latest = progress.latest
    is_timed = latest is not None and any(
        event.location.seconds_until(latest.location) is not None for event in reports
    )
    # An exception gives status 1. Any other end can be that of a run that printed no error, unless that finished.
    fits = any(event.code == "1" for event in reports) or (progress.training.is_at_its_total)
    if has_errors or is_timed or not (is_unreported and fits and files.isdisjoint(divided_files)):
        return events
    return [event for event in events if event.location.file not in files]


def _is_ordinary(mark: SampledLine) -> bool:
    return not (mark.sounds_like_trouble or mark.counted or mark.says(*_NOT_ORDINARY))


def _is_another_nodes(rows: pl.DataFrame, line: int) -> bool:
    """Nodes' logs that were joined with cat: the clock goes back, or else other ranks speak."""
    before, after = rows.filter(pl.col("line") < line), rows.filter(pl.col("line") >= line)
    ended = next((at for row in before.reverse().iter_rows(named=True) if (at := Location.of(row)).stamp), None)
    gaps = (ended.seconds_until(Location.of(row)) for row in after.iter_rows(named=True)) if ended else ()
    gap = next((gap for gap in gaps if gap is not None), None)
    if gap is not None and not 0 < gap < UNSET_CLOCK_SECONDS:
        return gap <= 0
    earlier, later = (set(part["rank"].drop_nulls()) for part in (before, after))
    return bool(earlier and later) and earlier.isdisjoint(later)
