"""What the collector saw the ranks do between its two snapshots: stopped, blocked in the kernel, idle or busy."""

import re
from collections.abc import Iterator

from stallscope.analyzer import wording
from stallscope.analyzer.facts.job import Job
from stallscope.analyzer.printed.events import Event, printers
from stallscope.analyzer.rules import advice
from stallscope.analyzer.rules.claims import Claim, cite, hosts_of

_FILE_SYSTEM = re.compile(r"wchan=\S*(?:nfs|rpc_|lustre|ll_|osc_|ptlrpc|cl_sync|ceph|fuse|request_wait_answer|cxiWait)")
_BUSY_PERCENT = 20


def find(job: Job) -> Iterator[Claim]:
    seen = job.on("process")
    if job.finish or not seen:
        return
    stopped = [event for event in seen if event.code == "T,T"]
    blocked = [event for event in seen if event.code == "D,D" and "io_bytes=0 " in event.text]
    on_a_mount = [event for event in blocked if _FILE_SYSTEM.search(event.text)]
    if stopped and len(stopped) < len(seen):
        what = "is stopped, by a signal or a debugger"
        yield _claim(job, stopped, "straggler", "frozen", what, "Let it go on with `kill -CONT PID`.")
    elif on_a_mount:
        what = "is blocked on a network file system, and moved no data between two snapshots"
        yield _claim(job, on_a_mount, "storage", "blocked-io", what, "See whether that host's mounts answer.")
    elif blocked and len(blocked) < len(seen):
        what = "is blocked in the kernel (state D) in both snapshots"
        yield _claim(job, blocked, "straggler", "blocked-io", what, advice.dump_stacks(job, printers(blocked)))
    elif missing := [event for event in seen if event.rank in job.suspects]:
        yield from _pace(job, missing[0])


def _claim(job: Job, events: list[Event], cause: str, kind: str, what: str, step: str) -> Claim:
    ranks = printers(events)
    return Claim(
        cause=cause,
        kind=kind,
        summary=f"{wording.capitalized(job.describe(ranks))} {what}.",
        evidence=cite(events, "its state in two snapshots"),
        ranks=ranks,
        hosts=hosts_of(events),
        advice=(step,),
        otherwise="contributing",
        usual_advice=False,
        is_hang=True,
    )


def _pace(job: Job, event: Event) -> Iterator[Claim]:
    if not (figures := re.search(r"cpu_percent=([0-9]+) io_bytes=([0-9]+|\?)", event.text)):
        return
    who, ranks = wording.capitalized(job.describe(printers([event]))), printers([event])
    if int(figures[1]) >= _BUSY_PERCENT:
        kind, summary = "busy", f"{who} used {figures[1]}% of a core between two snapshots: it is slow, or spinning."
    else:
        kind, summary = (
            "idle",
            f"{who} used {figures[1]}% of a core between two snapshots: it waits, and does not compute.",
        )
    yield Claim(None, kind, summary, cite([event], "its state in two snapshots"), ranks=ranks, role="contributing")
