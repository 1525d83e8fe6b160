"""The diagnosis, made in a child process, and the user's command that passes it on."""

import itertools
import json
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from stallscope.app import collector
from stallscope.app.inert import inert
from stallscope.app.live.messages import say
from stallscope.parsers import own_reports

_DIAGNOSE = (sys.executable, "-P", "-c", "from stallscope.app.cli import main; main()", "diagnose")
# A child inherits the signals that the wrapper blocks.
_UNBLOCKED = "import os, signal as s, sys; s.pthread_sigmask(s.SIG_SETMASK, []); s.signal(s.SIGPIPE, s.SIG_DFL); "
_SHELL = (sys.executable, "-ISc", _UNBLOCKED + "os.execv('/bin/sh', ['sh', '-c', sys.argv[1]])")
_DIAGNOSIS_SECONDS, _NOTIFY_SECONDS = 600, 60


def report_files(folder: Path) -> list[Path]:
    """Where the JSON and the HTML report go. The job may have a `report.json` of its own in the folder."""

    def free(suffix: str) -> Path:
        stems = itertools.chain(["report", "stallscope-report"], (f"stallscope-report-{n}" for n in itertools.count(2)))
        paths = (folder / f"{stem}{suffix}" for stem in stems)
        return next(path for path in paths if not (os.path.lexists(path) and _is_taken(path)))

    return [free(".json"), free(".html")]


def _is_taken(path: Path) -> bool:
    """An empty file may be one that the job has only just opened."""
    return own_reports.is_foreign(path) or not path.is_file() or not path.stat().st_size


class Report(NamedTuple):
    text: bytes = b"{}"
    outcome: str = "unknown"
    verdict: Mapping[str, Any] = {}
    path: str = ""  # of the HTML, if it was written


def _parsed(text: bytes, path: str) -> Report:
    with suppress(ValueError):
        report = json.loads(text)
        return Report(text, report["job"]["outcome"], report["verdict"], path)
    return Report()


class Reporter:
    def __init__(
        self, folder: Path, command: str | None, environment: Mapping[str, str], model: Sequence[str] = ()
    ) -> None:
        """`model` are the options of `diagnose` that name one."""
        self._folder, self._command, self._environment, self._model = folder, command, environment, model
        self._last_input: tuple[list[str], Path | None] = [], None
        self._asker = Reporter(folder, None, environment) if model else None
        self.asking: threading.Thread | None = None
        self._child: subprocess.Popen[bytes] | None = None

    def write(
        self,
        paths: Sequence[str],
        relative_to: Path | None = None,
        exit_code: int | None = None,
        source: Path | None = None,
    ) -> Report:
        """Empty if there is no diagnosis. If only the files cannot be written, there still is one."""
        if not paths:
            say("there is no report, because none of the job's output was saved")
            return Report()
        as_json, as_html = report_files(self._folder)
        options = ["--one-job"] if relative_to else []  # the files that `run` wrote
        options += [] if exit_code is None else [f"--exit-code={exit_code}"]
        options += [f"--source={source}"] if source else []
        self._last_input = [*options, "--", *paths], relative_to
        status, text, reason = self.diagnose([f"-o{as_json}", f"-o{as_html}"], *self._last_input)
        if status:
            say(f"the report could not be written: {reason or f'status {status}'}")
        return _parsed(text, "" if status else str(as_html))

    def diagnose(self, outputs: Sequence[str], inputs: Sequence[str], folder: Path | None) -> tuple[int, bytes, str]:
        """The command's status, its JSON, and the last thing that it said."""
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "cwd": folder}
        command = [*_DIAGNOSE, "--format=json", "-o-", *outputs, *inputs]
        status, text, errors = self._run(command, b"", _DIAGNOSIS_SECONDS, **pipes)
        return status, text, errors.decode(errors="replace").strip().rpartition("\n")[2].removeprefix("stallscope: ")

    def _ask_the_model(self, asker: "Reporter") -> None:
        """In files of its own, since a later report may be written meanwhile."""
        as_json, as_html = (self._folder / f"second-opinion.{suffix}" for suffix in ("json", "html"))
        status, text, reason = asker.diagnose([f"-o{as_json}", f"-o{as_html}", *self._model], *self._last_input)
        if not status and (opinion := json.loads(text)["second_opinion"]):
            say(f"second opinion of {opinion['model']}: {opinion['cause']}: {opinion['summary']} See {as_html}")
        else:
            say(reason or "no second opinion")

    def read(self) -> Report:
        """The report that another copy has written, or an empty one."""
        with suppress(OSError):
            as_json, as_html = report_files(self._folder)
            return _parsed(as_json.read_bytes(), str(as_html))
        return Report()

    def show(self, report: Report, is_trouble: bool = True) -> None:
        if (verdict := report.verdict) and (is_trouble or verdict["cause"] not in ("healthy", "inconclusive")):
            say(f"{verdict['cause']}, {verdict['confidence']} confidence: {verdict['summary']}")
            for step in verdict["next_steps"][:1]:
                say(f"next: {step}")
        if report.path:
            say(f"the report is {report.path}")
        if self._asker and report.verdict and is_trouble and not (self.asking and self.asking.is_alive()):
            self.asking = threading.Thread(target=self._ask_the_model, args=(self._asker,), daemon=True)
            self.asking.start()  # beside the watch, so that it delays no alarm and no end

    def tell_of_recovery(self) -> None:
        say("the job has resumed")
        news = "The job has resumed."
        verdict = {"cause": "healthy", "action": "none", "summary": news}
        self.notify("resumed", Report(json.dumps({"verdict": verdict}).encode(), verdict=verdict))

    def tell_of_nan(self, report: Report) -> None:
        say("the loss has become NaN")
        self.notify("nan", report, news="The loss has become NaN.")

    def notify(self, event: str, report: Report, otherwise: str = "", news: str = "") -> None:
        """`news` goes before the verdict's summary. Log text reaches the command only as data."""
        if not self._command:
            return
        verdict = report.verdict
        fields = {
            "EVENT": event,
            "CAUSE": verdict.get("cause", "inconclusive"),
            "CONFIDENCE": verdict.get("confidence", "low"),
            "ACTION": verdict.get("action", "collect"),
            "RANKS": ",".join(map(str, verdict.get("culprit_ranks", ()))),
            "HOSTS": ",".join(verdict.get("culprit_hosts", ())),
            "SUMMARY": f"{news} {verdict.get('summary', otherwise)}".strip(),
            "REPORT": report.path,
            "HOST": collector.this_host(),
        }
        variables = {**self._environment, **{f"STALLSCOPE_{name}": inert(value) for name, value in fields.items()}}
        text = report.text
        if news:
            text = json.dumps(json.loads(text) | {"verdict": {**verdict, "summary": fields["SUMMARY"]}}).encode()
        if status := self._run([*_SHELL, self._command], text, _NOTIFY_SECONDS, env=variables, stdout=2)[0]:
            say(f"the --notify command ended with status {status}")

    def abandon(self) -> None:
        if self._asker:
            self._asker.abandon()
        if (child := self._child) and child.returncode is None:
            with suppress(OSError):
                os.killpg(child.pid, signal.SIGKILL)

    def _run(self, command: Sequence[str], text: bytes, seconds: float, **options: Any) -> tuple[int, bytes, bytes]:
        self._child = child = subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True, **options)
        try:
            output, errors = child.communicate(text, seconds)
        except subprocess.TimeoutExpired:
            self.abandon()
            return -signal.SIGKILL, b"", f"it took more than {seconds:.0f} s".encode()
        return child.returncode, output, errors
