"""Split the input into attempts: restarts, elastic resets, and second inits in one process."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import Literal

import polars as pl

from stallscope.analyzer import catalogue
from stallscope.analyzer.places import Place
from stallscope.analyzer.progress import COUNTER, Progress
from stallscope.analyzer.torchrun import FIRST_FAILURE
from stallscope.parsers.pytorch.ranks import log_folder

Reason = Literal["start", "restart", "elastic-reset", "re-init"]
_ENDS = ("first-exit-code", "job-failed", "workers-failed")
_BEGINNINGS = ("init", "world-size", "launch", "nccl-version")


@dataclass(frozen=True)
class Boundary:
    reason: Reason
    line: int
    cited: Place | None = None


class Attempts:
    """Each file is split by its own lines, and the files are lined up at their ends."""

    def __init__(self, events: pl.DataFrame, progress: Progress, files: pl.DataFrame) -> None:
        topics = {message.id: message.topic for message in catalogue.messages().values()}
        # horovodrun reports an elastic worker's exit in mid-run, and by default nothing of the reset that follows.
        topics["launchers.gloo-exit"] = "job-failed"
        topics[FIRST_FAILURE] = "workers-failed"
        marks = events.with_columns(topic=pl.col("message").replace_strict(topics, default=None)).filter(
            pl.col("topic").is_in([*_ENDS, *_BEGINNINGS, "elastic-reset", "shutdown", "restart"])
        )
        by_file: dict[int, list[_Mark]] = defaultdict(list)
        for row in marks.iter_rows(named=True):
            place = Place.of(row)
            own = str(row["size"] or "") if row["message"] == FIRST_FAILURE else row["ranks"]  # the agent's pid
            by_file[row["file"]].append(_Mark(row["topic"], (row["message"], own), row["line"], place))
        self._by_file = {file: found for file, marks in by_file.items() if (found := _boundaries(marks, progress))}
        self.starts: list[Boundary] = [Boundary("start", 0), *max(self._by_file.values(), key=len, default=[])]
        # torchrun's log folders are numbered by attempt.
        numbered = {file: at[0] for file, name in files.select("file", "name").iter_rows() if (at := log_folder(name))}
        numbers = sorted(set(numbered.values()), reverse=True)
        self._from_the_end = {file: numbers.index(number) for file, number in numbered.items()}
        self.starts += [Boundary("restart", 0)] * (len(numbers) - len(self.starts))

    def rows_of(self, attempt: int, rows: pl.DataFrame) -> pl.DataFrame:
        last = len(self.starts) - 1
        if not last:
            return rows
        from_the_end = pl.col("file").replace_strict(self._from_the_end, default=0, return_dtype=pl.Int64)
        keep = ~pl.col("file").is_in(list(self._by_file)) & (from_the_end == last - attempt)
        for file, boundaries in self._by_file.items():
            edges = [0, *(boundary.line for boundary in boundaries), 2**32 - 1]
            if (own := attempt - (last - len(boundaries))) >= 0:
                keep |= (pl.col("file") == file) & pl.col("line").is_between(edges[own], edges[own + 1], closed="left")
        return rows.filter(keep)


@dataclass(frozen=True)
class _Mark:
    topic: str
    identity: tuple[str, str | None]
    line: int
    place: Place


def _boundaries(marks: list[_Mark], progress: Progress) -> list[Boundary]:
    if resets := [mark for mark in marks if mark.topic == "elastic-reset"]:
        return [Boundary("elastic-reset", reset.line, reset.place) for reset in resets[1:]]
    found: list[Boundary] = []
    inits: Counter[tuple[str, str | None]] = Counter()
    ended: _Mark | None = None
    shut_down: _Mark | None = None
    for mark in marks:
        if mark.topic in _ENDS:
            if ended and mark.topic == "workers-failed" and mark.identity[1] and mark.identity == ended.identity:
                found.append(Boundary("restart", ended.line + 1, ended.place))  # one agent fails once in an attempt
            ended = mark
        elif mark.topic == "shutdown":
            shut_down = mark
        elif ended or (mark.topic == "launch" and inits):
            found.append(Boundary("restart", ended.line + 1 if ended else mark.line, mark.place))
            ended, shut_down, inits = None, None, Counter()
        elif mark.topic == "init" and inits[mark.identity]:
            found.append(Boundary("re-init", mark.line, mark.place))
            shut_down, inits = None, Counter()
        if mark.topic == "init":
            inits[mark.identity] += 1
    if ended and progress.went_on_after(ended.place):
        found.append(Boundary("restart", ended.line + 1, ended.place))
    elif shut_down and not ended and _trained_again(shut_down.place, progress):
        found.append(Boundary("re-init", shut_down.line + 1, shut_down.place))
    return found


def _trained_again(shutdown: Place, progress: Progress) -> bool:
    """A counter that starts over. A peer's late line after the shutdown only repeats the last step."""
    later = [mark.text for mark in progress.recent if shutdown.is_before(mark.place)]
    return any(_counters(text) <= _counters(first.text) for text in later for first in progress.first[:1])


def _counters(text: str) -> list[int]:
    return [int(number) for counter in COUNTER.findall(text) for number in re.findall("[0-9]{1,18}", counter)]
