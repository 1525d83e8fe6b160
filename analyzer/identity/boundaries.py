"""Where in a file one attempt ends and the next begins."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from itertools import pairwise

import polars as pl
from msgspec import Struct

from stallscope.analyzer import catalogue
from stallscope.analyzer.catalogue import checked
from stallscope.analyzer.identity import new_runs
from stallscope.analyzer.identity.torchrun import ENTRY, ENTRY_RANK, FIRST_FAILURE
from stallscope.analyzer.records.locations import CLOCK_SKEW_SECONDS, Location, locations_in
from stallscope.analyzer.records.output import Start
from stallscope.analyzer.records.progress import IS_AN_EVALUATION, Progress

_ENDS = (*checked("first-exit-code", "job-failed"), "workers-failed", "stop")
_REST_OF_AN_END = checked("exit", "first-exit", "table")
_BEGINNINGS = checked("init", "world-size", "launch", "nccl-version", "restart")
_WITHIN_A_PROCESS = checked("elastic-reset", "shutdown")
_BETWEEN_RUNS = checked("banner", "finished", "traceback", "clean-exit")
_FIRST_PROCESS = checked("launchers.mpirun-signal", "launchers.first-exit")
_ONCE_IN_A_JOB = checked(*_FIRST_PROCESS, "launchers.hydra-signal")
_HEADS_A_REPORT = checked("launchers.hydra-process", FIRST_FAILURE)
# horovodrun reports an elastic worker's exit in mid-run, and by default nothing of the reset that follows.
_TOPICS = dict.fromkeys(checked("launchers.gloo-exit", "launchers.mpirun-signal"), "job-failed")
_TOPICS[FIRST_FAILURE] = "workers-failed"
_IN_A_SUMMARY = checked("endings.failure-echoed", "endings.success-echoed")
_WORK = (*_ENDS, "traceback", "clean-exit")  # besides steps, these show that a run had begun
_TABLES = ("activity", "series", "events", "start-up")
_GRACE_LINES = 20
_LAST_LINE = 2**32 - 1


class _Mark(Struct, frozen=True):
    topic: str
    message: str
    subject: str | None  # the ranks that it names, or torchrun's pid, or the first rank of an entry's node
    rank: int | None
    line: int
    location: Location


class _Ends:
    """Where the runs of one file may have ended."""

    def __init__(self, marks: list[_Mark]) -> None:
        # A scheduler's summary goes on below its line of the status, in the same words for every run.
        closing = [mark for mark in marks if mark.message not in _IN_A_SUMMARY]
        self.reports = {mark.location for mark in closing if mark.topic in _ENDS}
        self.raised = {mark.location for mark in marks if mark.topic == "traceback"}
        self.last_report = max((report.line or 0 for report in self.reports), default=0)
        ends = [mark.location for mark in closing if mark.topic in (*_ENDS, "finished", "traceback")]
        self.sure = [end for end in ends if end in self.reports or (end.line or 0) > self.last_report]
        # Under a launcher that reports the end, a traceback is none.
        sure = set(self.sure)
        self.final = [end for end in ends if end in sure or end not in self.raised]


def by_file(tables: Mapping[str, pl.DataFrame]) -> dict[int, list[Start]]:
    marks = _marks(tables["events"])
    ends = defaultdict(lambda: _Ends([]), {file: _Ends(own) for file, own in marks.items()})
    told = {}
    if files := _files_with_restarts(marks, tables) | _files_with_new_runs(ends, tables):
        is_wanted = pl.col("file").is_in(list(files))
        parts = {name: tables[name].filter(is_wanted).partition_by("file", as_dict=True) for name in _TABLES}
        for file in files:
            own = {name: parts[name].get((file,), tables[name].clear()) for name in _TABLES}
            told[file] = _of_file(marks.get(file, []), ends[file], own)
    renewed = dict(_new_processes(tables["communicators"], tables["interfaces"]))
    return {file: found for file in sorted({*told, *renewed}) if (found := told.get(file) or renewed.get(file))}


def _files_with_restarts(marks: Mapping[int, list[_Mark]], tables: Mapping[str, pl.DataFrame]) -> set[int]:
    """Those that a known message may divide. `_of_file` takes too long to run on a file of each rank."""
    if not marks:
        return set()
    activity, series = tables["activity"], tables["series"]
    loops = pl.concat(rows.select("file", "line") for rows in (series, activity.filter(IS_AN_EVALUATION)))
    spans = loops.group_by("file").agg(first=pl.col("line").min(), last=pl.col("line").max())
    counted = {file: (first, last) for file, first, last in spans.iter_rows()}
    no_progress = Progress(activity.clear(), series.clear())

    def may_be_divided(own: list[_Mark], first_count: int, last_count: int) -> bool:
        began = min([first_count, *(mark.line for mark in own if mark.topic in _WORK)])
        return (
            any(mark.topic == "banner" and mark.line > began for mark in own)
            or any(mark.line < last_count for mark in own if mark.topic in (*_ENDS, *_REST_OF_AN_END, "shutdown"))
            # Progress matters only below an end.
            or bool(_within_a_run([mark for mark in own if mark.topic not in _BETWEEN_RUNS], no_progress))
        )

    return {file for file, own in marks.items() if may_be_divided(own, *counted.get(file, (_LAST_LINE, 0)))}


def _files_with_new_runs(ends: Mapping[int, _Ends], tables: Mapping[str, pl.DataFrame]) -> set[int]:
    """Those that may be divided where their first lines come again."""
    first = {file: own.sure[0].line or 0 for file, own in ends.items() if own.sure}
    final = [end for own in ends.values() for end in own.final]
    repeating = new_runs.files_with_repeated_lines(tables["activity"], first)
    return repeating | new_runs.files_with_start_up_lines(tables["start-up"], tables["series"], final)


def _of_file(marks: list[_Mark], ends: _Ends, tables: Mapping[str, pl.DataFrame]) -> list[Start]:
    """First into runs, and then each run into its attempts. `tables` have the file's own rows."""
    progress, events = Progress(tables["activity"], tables["series"]), tables["events"]
    columns = ["file", "line", "rank", "time", "utc", "quote", "signs"]
    rows = pl.concat([tables["activity"].select(columns), events.select(columns)]).sort("line")
    work = sorted({*(mark.line for mark in marks if mark.topic in _WORK), *progress.training.rows["line"]})
    runs = list(new_runs.by_banners([mark.location for mark in marks if mark.topic == "banner"], work, rows))
    found = list(runs)
    for first, stop in pairwise([0, *(run.line for run in runs), _LAST_LINE]):
        own = [mark for mark in marks if first <= mark.line < stop and mark.topic not in _BETWEEN_RUNS]
        found += _within_a_run(own, progress.until(stop)) if own else []
    if not (runs or tables["start-up"].is_empty()):
        for start in new_runs.by_start_up_lines(tables["start-up"], progress, ends.final, ends.raised):
            if all(bisect_left(work, start.line) != bisect_left(work, known.line) for known in found):
                found.append(start)
    unsplit = max((start.line for start in found), default=0)
    later = [end for end in ends.sure if (end.line or 0) >= unsplit]
    if later and (again := new_runs.by_repeated_lines(later, progress, rows)):
        found.append(again)
    if len(found) > 1 and ends.last_report < (unsplit := max(start.line for start in found)):
        faults = [message.id for message in catalogue.messages().values() if message.role == "fault"]
        exceptions = events.filter(pl.col("raised") | pl.col("message").is_in(faults), pl.col("line") >= unsplit)
        found += filter(None, [new_runs.by_the_last_error(exceptions)])
    errors = events.filter("raised")
    found = [each for each in found if each in runs or ends.reports or not new_runs.is_within_one_error(each, errors)]
    return sorted(found, key=lambda start: start.line)


def _marks(events: pl.DataFrame) -> dict[int, list[_Mark]]:
    known = catalogue.messages().values()
    topics = {m.id: "stop" if m.role == "stop" and m.id.startswith("launchers.") else m.topic for m in known} | _TOPICS
    topic = pl.col("message").replace_strict(topics, default=None)
    topic = pl.when(~(pl.col("raised") & topic.is_in(_BEGINNINGS))).then(topic)  # an error can name NCCL's version
    rows = events.with_columns(topic=pl.when("uncaught").then(pl.lit("uncaught")).otherwise(topic))
    wanted = [*_ENDS, *_REST_OF_AN_END, *_BEGINNINGS, *_WITHIN_A_PROCESS, *_BETWEEN_RUNS, "uncaught"]
    marks: dict[int, list[_Mark]] = defaultdict(list)
    rows = rows.filter(pl.col("topic").is_in(wanted))
    columns = rows.select("topic", "message", "ranks", "rank", "size")
    for (name, message, subject, rank, size), location in zip(columns.iter_rows(), locations_in(rows), strict=True):
        if message == FIRST_FAILURE:
            subject = str(size or "")
        elif message == ENTRY_RANK:
            rank = int(subject)
            subject = str(rank - (size or 0))
        marks[location.file].append(_Mark(name, message, subject, rank, location.line or 0, location))
    return marks


def _within_a_run(marks: list[_Mark], progress: Progress) -> list[Start]:
    if resets := [mark for mark in marks if mark.topic == "elastic-reset"]:
        return [Start("elastic-reset", reset.line, reset.location) for reset in resets[1:]]
    found: list[Start] = []
    inits: Counter[tuple[str, str | None]] = Counter()
    # Each of torchrun's agents reports a failure once, unless it restarts. In containers they all have one pid.
    nodes = {mark.subject for mark in marks if mark.message == ENTRY_RANK}
    may_restart = not 0 < sum(mark.message == FIRST_FAILURE for mark in marks) <= len(nodes)
    ending = _Ending(may_restart, progress)
    shut_down: _Mark | None = None
    for mark in marks:
        if mark.topic in _ENDS or mark.topic in _REST_OF_AN_END:
            found += ending.add(mark)
        elif mark.topic == "uncaught" and mark.rank not in ending.exited:
            continue  # otherwise a rank that had exited speaks again
        elif mark.topic == "shutdown":
            shut_down = mark
        elif ending.last or (mark.topic == "launch" and inits):
            found.append(Start("restart", ending.last.line + 1 if ending.last else mark.line, mark.location))
            ending, shut_down, inits = _Ending(may_restart, progress), None, Counter()
        elif mark.topic == "init" and inits[mark.message, mark.subject]:
            found.append(Start("re-init", mark.line, mark.location))
            shut_down, inits = None, Counter()
        if mark.topic == "init":
            inits[mark.message, mark.subject] += 1
    if ending.last and ending.is_followed_by_training():
        found.append(Start("restart", ending.last.line + 1, ending.last.location))
    elif shut_down and not ending.last and _trained_again(shut_down.location, progress):
        found.append(Start("re-init", shut_down.line + 1, shut_down.location))
    return found


class _Ending:
    """The launchers' reports of one attempt. Some things are said only once in it, so a repeat is of the next."""

    def __init__(self, may_restart: bool, progress: Progress) -> None:
        self._may_restart, self._progress = may_restart, progress
        self.last: _Mark | None = None
        self.exited: set[int | None] = set()
        self._last_of_earlier_report: _Mark | None = None
        self._said: dict[tuple[str, str | None], _Mark] = {}
        self._is_from_outside = False

    def add(self, mark: _Mark) -> list[Start]:
        if self.last is None and mark.topic not in _ENDS and mark.message not in _ONCE_IN_A_JOB:
            return []
        if self.last and self._starts_a_report(mark, self.last):
            self._last_of_earlier_report = self.last
        self.last = mark
        self._is_from_outside |= mark.topic == "stop"
        if mark.message == ENTRY_RANK:
            self.exited.add(mark.rank)
        is_of_one_agent = mark.message in (FIRST_FAILURE, ENTRY_RANK) and mark.subject and self._may_restart
        if not is_of_one_agent and mark.message not in _ONCE_IN_A_JOB:
            return []
        key, end = (mark.message, mark.subject if is_of_one_agent else None), self._last_of_earlier_report
        first = self._said.setdefault(key, mark)
        if end and first.line <= end.line < mark.line and not self._are_two_agents(first, mark):
            self._said, self.exited = {key: mark}, set()
            self._last_of_earlier_report, self._is_from_outside = None, False
            return [Start("restart", end.line + 1, end.location)]
        return []

    def _are_two_agents(self, first: _Mark, second: _Mark) -> bool:
        """One agent cannot restart its workers and see them fail again within a moment."""
        gap = first.location.seconds_until(second.location) if second.message == FIRST_FAILURE else None
        return gap is not None and abs(gap) <= CLOCK_SKEW_SECONDS and not self._progress.went_on_after(first.location)

    def _starts_a_report(self, mark: _Mark, last: _Mark) -> bool:
        if mark.message in _HEADS_A_REPORT:
            return True
        is_repeated = mark.message in _FIRST_PROCESS and (mark.message, None) in self._said
        is_repeated &= last.message not in checked("launchers.job-failed")  # the heading of this very report
        return is_repeated or (
            mark.topic == "job-failed" and (last.message == ENTRY or last.topic == "first-exit-code")
        )

    def is_followed_by_training(self) -> bool:
        assert self.last is not None
        end, progress = self.last.location, self._progress
        only_evaluates = not progress.recent and any(
            end.is_before(mark.first_location) for mark in progress.evaluations
        )
        if not (only_evaluates or progress.went_on_after(end)):
            return False
        latest = [mark.location for mark in progress.recent or progress.evaluations if end.is_before(mark.location)][-1]
        seconds = end.seconds_until(latest)
        is_long = (
            (latest.line or 0) - self.last.line > _GRACE_LINES if seconds is None else seconds > new_runs.GRACE_SECONDS
        )
        return is_long or not self._is_from_outside


def _new_processes(communicators: pl.DataFrame, interfaces: pl.DataFrame) -> Iterator[tuple[int, list[Start]]]:
    """A job that was killed says nothing, but after a restart every rank joins NCCL with another pid."""
    process = ["file", "rank", "host", "pid"]
    members = communicators.filter((pl.col("size") == pl.col("size").max()) & (pl.col("rank") == pl.col("comm_rank")))
    members = members.unique(process, keep="first", maintain_order=True)
    members = members.with_columns(nth=pl.int_range(pl.len()).over("file", "rank")).filter(pl.col("nth") > 0)
    if members.is_empty():
        return
    members = members.filter(pl.len().over("file", "nth") == pl.col("size"), pl.col("size") > 1)
    earliest = interfaces.group_by(process).agg(earliest=pl.col("line").min())
    starts = members.join(earliest, on=process, how="left").group_by("file", "nth")
    lines = starts.agg(pl.min_horizontal("line", "earliest").min()).sort("file", "line")
    for (file,), own in lines.partition_by("file", as_dict=True).items():
        yield file, [Start("restart", line) for line in own["line"]]


def _trained_again(shutdown: Location, progress: Progress) -> bool:
    """A counter that starts over. A peer's late line after the shutdown only repeats the last step."""
    later = [mark.position for mark in progress.recent if shutdown.is_before(mark.location)]
    return any(position <= first.position for position in later for first in progress.first[:1])
