"""`stallscope run`. The main thread only waits for the job and passes signals on, so no other fault reaches the job."""

import os
import re
import signal
import threading
import time
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from stallscope.app.collector import PRIVATE_FOLDER
from stallscope.app.live import evidence, nodes, relay
from stallscope.app.live.host import Host
from stallscope.app.live.job import STOPS, Job, exit_as, original_environment
from stallscope.app.live.messages import say, surviving
from stallscope.app.live.reporting import Reporter
from stallscope.app.live.step_interval import Signs, StepInterval
from stallscope.app.live.team import LeaderElection
from stallscope.app.live.transcript import Transcript
from stallscope.app.live.watchdog import Watchdog

_OUTPUT_LOST, _ENDED_BY_US, _CANNOT_RUN, _NOT_FOUND = 74, 124, 126, 127
_NODE_RANK = re.compile(r"(?i)rank[= ][0-9]+")
_SET_BY_MPIRUN = ("OMPI_COMM_WORLD_RANK", "MPI_LOCALRANKID")  # its own step leaves out the first node
_CONCLUSION_SECONDS = 900


def default_folder(command: Sequence[str] = ()) -> Path:
    """The copies of one command in a Slurm job meet in it. The job's other commands get `ID-2` and so on."""
    if not (job := os.environ.get("SLURM_JOB_ID")):
        return Path("stallscope-runs", f"{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}")
    identity = _NODE_RANK.sub("", " ".join(command))
    if os.environ.get("SLURM_STEP_NUM_TASKS", "1") != "1" and os.environ.keys().isdisjoint(_SET_BY_MPIRUN):
        identity = f"step {os.environ.get('SLURM_STEP_ID')}"
    owner, number = f"{zlib.crc32(os.fsencode(identity)):08x}", 1
    while True:
        folder = Path("stallscope-runs", job if number == 1 else f"{job}-{number}")
        try:
            (folder / ".stallscope").mkdir(PRIVATE_FOLDER, parents=True, exist_ok=True)
            with suppress(FileExistsError):
                (folder / ".stallscope" / "command").symlink_to(owner)  # atomic, on NFS too
            if (folder / ".stallscope" / "command").readlink().name == owner:
                return folder
        except OSError:
            return folder
        number += 1


def run(
    command: Sequence[str],
    folder: Path,
    silence: float | None,
    pauses: Sequence[tuple[str, float]],
    kill_after: float | None,
    notify: str | None,
    gloo_dumps: bool,
    model: Sequence[str] = (),
) -> NoReturn:
    relay.fill_closed_streams()
    environment, team = original_environment(), LeaderElection(folder.absolute())
    team.me.silence, team.me.kill_after = silence, kill_after
    team.me.notify = f"{zlib.crc32(os.fsencode(notify)):08x}" if notify else ""
    with surviving(f"write to {team.root}"):
        team.join()
    settings: dict[str, str] = {}
    with surviving("turn on debug logging and dumps"):
        settings = evidence.settings(command, environment, team.folder if team.is_in_touch else None)
        if gloo_dumps:
            settings |= evidence.gloo_hook(team.root / ".stallscope" / f"hook-{team.name}", environment)
    names = " ".join(f"{name}={value}".replace(str(team.root), "DIR") for name, value in settings.items())
    say(f"watching, with DIR={folder}" + f"; set {names}" * bool(names))
    transcript, signs = Transcript(team.folder), Signs(pauses)

    def on_output(chunk: bytes) -> None:
        transcript.add(chunk)
        signs.add(chunk)

    relays = relay.relays(on_output)
    try:
        job = Job(command, environment | settings, relays)
    except (OSError, ValueError) as error:
        say(f"cannot run {command[0]}: {getattr(error, 'strerror', error)}")
        exit_as(_NOT_FOUND if isinstance(error, FileNotFoundError) else _CANNOT_RUN)
    reporter = Reporter(team.root, notify, environment, model)
    watchdog = Watchdog(Host(job, team, transcript, settings), team, signs, StepInterval(None), reporter)
    _in_background(transcript.keep_writing)
    _in_background(watchdog.keep_time)
    watch = _in_background(watchdog.keep_watch)
    status = job.wait()
    watchdog.job_ended.set()

    def conclude() -> None:
        watch.join()
        transcript.flush()
        watchdog.conclude(status, job.stops)

    is_relayed = all(_finishes(_in_background(each.finish), float("inf")) for each in relays)
    if is_relayed and _finishes(_in_background(conclude), _CONCLUSION_SECONDS) and reporter.asking:
        _finishes(reporter.asking, _CONCLUSION_SECONDS)
    reporter.abandon()
    nodes.remove_pipes(settings)
    if not status and any(each.has_lost_output for each in relays):
        status = _OUTPUT_LOST
    exit_as(_ENDED_BY_US if watchdog.has_ended_the_job else status)


def _in_background(task: Callable[[], None]) -> threading.Thread:
    def guarded() -> None:
        with surviving("watch the job"):
            task()

    thread = threading.Thread(target=guarded, daemon=True)
    with surviving("start a thread"):
        thread.start()
    return thread


def _finishes(thread: threading.Thread, seconds: float) -> bool:
    """Once the job has ended, a signal to stop is meant for us. One that came with its end is not."""
    stops = {each for each in STOPS if signal.getsignal(each) != signal.SIG_IGN}
    began = time.monotonic()
    while thread.is_alive() and (waited := time.monotonic() - began) < seconds:
        thread.join(0.05)
        if signal.sigtimedwait(stops, 0) and waited > 0.2:
            return False
    return True
