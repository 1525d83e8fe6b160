"""The exit code that the user gave is that of a signal or of timeout(1), and the log says nothing more."""

from collections.abc import Iterator

from stallscope.analyzer.facts.exits import CRASH_SIGNALS, SIGABRT, SIGKILL, STOP_SIGNALS
from stallscope.analyzer.facts.job import Job
from stallscope.analyzer.rules import advice
from stallscope.analyzer.rules.claims import Cited, Claim

_TIMED_OUT = 124


def find(job: Job) -> Iterator[Claim]:
    code = job.exit_code
    if not code or job.exits or job.stop or job.victims or job.hang or job.stuck_transfer:
        return
    signal = -code if code < 0 else code - 128
    evidence = tuple(Cited(mark.place, "the last progress") for mark in [job.progress.latest] if mark)
    if code == _TIMED_OUT or signal in (*STOP_SIGNALS, SIGKILL):
        how = "timeout(1) ended the job" if code == _TIMED_OUT else f"the job was sent signal {signal}"
        memory = ", or whether the OOM killer sent it" * (signal == SIGKILL)
        summary = f"Exit code {code} says that {how}. The input does not show whether it had hung before{memory}."
        kind = "time-limit" if code == _TIMED_OUT else "sigkill" if signal == SIGKILL else "signal"
        yield Claim("killed", kind, summary, evidence, "low", advice=(advice.COLLECT,), action="collect")
    elif signal in CRASH_SIGNALS and signal != SIGABRT:
        summary = f"Exit code {code} says that a process died of {CRASH_SIGNALS[signal]}. The log does not say which."
        steps = ("Rerun with PYTHONFAULTHANDLER=1 to see the rank and the Python line.",)
        yield Claim("rank-crash", "signal", summary, evidence, "low", advice=steps, usual_advice=False)
