"""How processes ended, from every launcher's way of saying it."""

from collections.abc import Iterable

from stallscope.analyzer.evidence.model import Exit
from stallscope.analyzer.identity.torchrun import ENTRY, FIRST_FAILURE
from stallscope.analyzer.records import fields
from stallscope.analyzer.records.events import Event, Events
from stallscope.analyzer.records.progress import Progress

# Linux's numbers, whatever system reads the log.
SIGHUP, SIGINT, SIGABRT, SIGKILL, SIGSEGV, SIGTERM = 1, 2, 6, 9, 11, 15
STOP_SIGNALS = (SIGHUP, SIGINT, SIGTERM)
CRASH_SIGNALS = {
    4: "an illegal instruction",
    SIGABRT: "an abort",
    7: "a bus error",
    8: "an arithmetic fault",
    SIGSEGV: "a segfault",
}


def ranks_of(exits: Iterable[Exit]) -> frozenset[int]:
    return frozenset().union(*(ended.ranks for ended in exits))


def load_exits(events: Events, progress: Progress) -> list[Exit]:
    """The first to end comes first."""
    stopped = {event.size for event in events.about("stopping-worker")}
    cleanup = events.about("cleanup", "collector.ended-a-hang")[:1]
    reports = events.about("exit", "signal", "first-exit", "first-exit-code")
    # A helper's process can crash with no harm to the job.
    reports = [e for e in reports if not (e.is_about("signal") and progress.went_on_after(e.location, e.rank))]
    exits = []
    for position, event in enumerate(reports):
        if event.is_about("first-exit-code"):
            continue
        signal, status = fields.signal_or_status(_code(event, reports[position + 1 : position + 4]))
        # srun's label on a launcher's line means nothing, but a shell or a container reports its own process.
        is_own = event.is_about("signal", "launchers.container-exit") or event.pid
        ranks = event.ranks or frozenset([event.rank] if event.rank is not None and is_own else [])
        is_cleanup = (signal in (SIGTERM, SIGKILL) and event.pid is not None and event.pid in stopped) or any(
            each.location.is_before(event.location) for each in cleanup
        )
        is_singled_out = bool(stopped or cleanup) or event.is_about("launchers.mpirun-signal", "torchrun.spawn-exit")
        exits.append(Exit(event, ranks, signal, status, is_cleanup, is_singled_out, event.is_about(FIRST_FAILURE)))
    # torchrun's table lists the workers that it stopped before the one that failed.
    return sorted(exits, key=lambda ended: ended.event.is_about(ENTRY) and ended.signal == SIGTERM)


def outside_stops(events: Events, exits: list[Exit], progress: Progress) -> list[Event]:
    """The lines that ended the job from outside. srun cancels a step by itself when a task fails."""
    failures = [ended.event for ended in exits if ended.signal not in STOP_SIGNALS]
    before = (*events.about("cleanup")[:1], *failures[:1])

    def is_from_outside(stop: Event) -> bool:
        if stop.is_about("signalled"):  # a launcher sends SIGTERM too, once another rank has failed
            return not before and not events.about("stopping-worker")
        reasons = failures[:1] if is_of_the_job(stop) else before  # srun cancels steps, and never the job
        return stop.message.kind != "cancelled" or not any(each.location.is_before(stop.location) for each in reasons)

    stops = [stop for stop in events.in_role("stop") if is_from_outside(stop) and not is_outlived(stop, progress)]
    # A scheduler or a launcher knows more of why than the script does.
    return [stop for stop in stops if not stop.is_about("signalled", "prints.interrupted")] or stops


def is_outlived(stop: Event, progress: Progress) -> bool:
    """Whether training went on after a signal. A script can take one as a request to save.

    Buffered steps can be printed after any signal, so otherwise only a progress bar that began later shows it.
    """
    latest, at = progress.latest, stop.location
    has_later_bar = latest is not None and bool(latest.elapsed) and latest.location.file == at.file
    is_of_an_earlier_command = stop.message.kind == "signal" and has_later_bar and not progress.began_before(at)
    return (stop.is_about("signalled") or is_of_an_earlier_command) and progress.went_on_after(at)


def is_of_the_job(stop: Event) -> bool:
    """Whether Slurm cancelled the whole job, and not one step of it."""
    return (fields.cancelled(stop) or "")[:1] == ("JOB",)


def _code(event: Event, following: list[Event]) -> str | None:
    """Some reports take several lines. MPICH prints a signal's number as a status, and names it further down."""
    if not event.is_about("first-exit"):
        return event.code
    signals = [each for each in following if each.is_about("launchers.hydra-signal")]
    return next((each.code for each in (*signals, *following[:1]) if not each.is_about("first-exit")), None)


def signal_name(number: int) -> str:
    return {SIGHUP: "SIGHUP", SIGINT: "SIGINT", SIGKILL: "SIGKILL", SIGTERM: "SIGTERM"}[number]


def how_it_ended(ended: Exit) -> str:
    return f"signal {ended.signal}" if ended.signal else f"status {ended.status}" if ended.status else "a failure"
