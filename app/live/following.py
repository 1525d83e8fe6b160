"""`stallscope watch`: the logs of a job that something else started."""

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from stallscope.app.live import evidence
from stallscope.app.live.messages import duration, say, surviving
from stallscope.app.live.reporting import Report, Reporter, report_files
from stallscope.app.live.step_interval import TAIL_BYTES, Signs, StepInterval
from stallscope.app.live.suspicion import UNCLEAR_SECONDS

_SETTLING_SECONDS = 10  # after a warning or an error, for the other ranks' lines
_SEARCH_SECONDS = 5
_PACKED = (".gz", ".bz2", ".xz", ".zst", ".zip")


class Logs:
    """Files are known by their inodes, so one that is renamed is not read again."""

    def __init__(self, paths: Sequence[str], own_folder: Path) -> None:
        self._paths, self._own_folder = paths, own_folder.resolve()
        self._offsets: dict[tuple[int, int], int] = {}
        self._searched = -float(_SEARCH_SECONDS)
        self.files: list[str] = []

    def news(self) -> Iterator[bytes]:
        """The end of what each file has gained."""
        if time.monotonic() - self._searched >= _SEARCH_SECONDS or not self.files:
            self.search()
        for name in self.files:
            with suppress(OSError):
                facts = Path(name).stat()
                offset = self._offsets.get(key := (facts.st_dev, facts.st_ino), 0)
                self._offsets[key] = facts.st_size
                if facts.st_size != offset and not name.endswith(_PACKED):
                    start = max(offset if offset < facts.st_size else 0, facts.st_size - TAIL_BYTES)
                    with Path(name).open("rb") as file:
                        yield os.pread(file.fileno(), facts.st_size - start, start)

    def search(self) -> None:
        found = (file for path in map(Path, self._paths) for file in (path.rglob("*") if path.is_dir() else [path]))
        reports = report_files(self._own_folder)
        self.files = sorted(str(file) for file in found if file.is_file() and not self._is_ours(file, reports))
        self._searched = time.monotonic()

    def _is_ours(self, file: Path, reports: Sequence[Path]) -> bool:
        is_a_report = any(file.name == each.name and file.resolve() == each for each in reports)
        return is_a_report or any(part.startswith(".stallscope") or part == ".git" for part in file.parts)


class Follower:
    def __init__(self, logs: Logs, signs: Signs, interval: StepInterval, reporter: Reporter, scratch: Path) -> None:
        self._logs, self._signs, self._interval, self._reporter, self._scratch = (
            logs,
            signs,
            interval,
            reporter,
            scratch,
        )
        self._last_output: float | None = None
        self._trouble: float | None = None
        self._alarm: Path | None = None  # the record of a hang that lasts, which the logs do not show
        self._settling, self._has_seen_nan = _SETTLING_SECONDS, False
        self._reported: str | None = None  # the outcome

    def step(self) -> None:
        interval, signs = self._interval, self._signs
        before, errors = signs.counts, signs.errors
        for text in self._logs.news():
            self._last_output = interval.now
            signs.add(text)
            signs.read()
        interval.pause(signs.take_pause())
        interval.tick(news := signs.counts.since(before))
        if news.progress:
            signs.settle()
            if self._reported not in (None, "completed"):
                self._reporter.tell_of_recovery()
            self._trouble, self._settling, self._reported, self._alarm = None, _SETTLING_SECONDS, None, None
        if (news.stalls or signs.errors != errors) and self._trouble is None:
            self._trouble = interval.now
        if signs.loss_is_nan and not self._has_seen_nan:
            self._has_seen_nan = True
            self._reporter.tell_of_nan(self._report())
        if self._reported or self._last_output is None:
            return
        # Without progress lines, any output is a sign of life.
        last = max(interval.last_progress, interval.last_new_line) if interval.is_known else self._last_output
        silence = interval.now - last
        if silence >= (interval.given or max(UNCLEAR_SECONDS, interval.threshold)) and not interval.is_paused:
            if (report := self._report()).outcome not in ("completed", "failed", "hung"):
                with surviving(f"write to {self._scratch}"):
                    self._alarm = evidence.record_alarm(self._scratch, silence)
                    report = self._report()
            self._tell(report, silence)
        elif self._trouble is not None and interval.now - self._trouble >= self._settling:
            self._trouble, self._settling = None, min(2 * self._settling, UNCLEAR_SECONDS)  # errors may keep coming
            if (report := self._report()).outcome in ("hung", "failed"):
                self._tell(report, silence)

    def conclude(self) -> None:
        report = self._report()
        if report.outcome in ("hung", "failed") and not self._reported:
            self._tell(report, self._interval.silence)
        else:
            self._reporter.show(report, is_trouble=self._alarm is not None and report.outcome != "completed")

    def _report(self) -> Report:
        self._logs.search()
        return self._reporter.write([*self._logs.files, *([str(self._alarm)] if self._alarm else [])])

    def _tell(self, report: Report, silence: float) -> None:
        self._reported = report.outcome
        quiet = f"no progress for {duration(silence)}"
        endings = {"completed": "the job has finished", "failed": "the job has failed"}
        say(endings.get(report.outcome, f"the job seems to hang: {quiet}"))
        self._reporter.show(report, is_trouble=report.outcome != "completed")
        if report.outcome != "completed":
            self._reporter.notify(
                "failure" if report.outcome == "failed" else "hang", report, f"The job has made {quiet}."
            )


def watch(
    paths: Sequence[str], folder: Path, silence: float | None, pauses: Sequence[tuple[str, float]], notify: str | None
) -> None:
    """Until a signal stops it."""
    reporter = Reporter(folder.absolute(), notify, os.environ)
    follower = Follower(Logs(paths, folder), Signs(pauses), StepInterval(silence), reporter, folder / ".stallscope")
    try:
        with suppress(KeyboardInterrupt, SystemExit):
            say(f"watching, with DIR={folder}; Ctrl-C writes a last report")
            for path in (path for path in paths if not Path(path).exists()):
                say(f"waiting for {path}, which does not exist yet")
            while True:
                with surviving("follow the logs"):
                    follower.step()
                time.sleep(1)
        reporter.abandon()
        with surviving("write the report"):
            follower.conclude()
    finally:
        reporter.abandon()
