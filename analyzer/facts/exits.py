"""How processes ended, from every launcher's way of saying it."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from stallscope.analyzer.printed.events import Event

# Linux's numbers, whatever system reads the log.
SIGHUP, SIGINT, SIGABRT, SIGKILL, SIGTERM = 1, 2, 6, 9, 15
STOP_SIGNALS = (SIGHUP, SIGINT, SIGTERM)
CRASH_SIGNALS = {
    4: "an illegal instruction",
    SIGABRT: "an abort",
    7: "a bus error",
    8: "an arithmetic fault",
    11: "a segfault",
}
_BY_NAME = {
    "hangup": SIGHUP,
    "interrupt": SIGINT,
    "ill": 4,
    "abort": SIGABRT,
    "abrt": SIGABRT,
    "bus": 7,
    "floating": 8,
    "fpe": 8,
    "kill": SIGKILL,
    "seg": 11,
    "term": SIGTERM,
}


@dataclass(frozen=True)
class Exit:
    event: Event
    ranks: frozenset[int]
    signal: int | None
    status: int | None


def ranks_of(exits: Iterable[Exit]) -> frozenset[int]:
    return frozenset().union(*(ended.ranks for ended in exits))


def load_exits(events: list[Event]) -> list[Exit]:
    exits = []
    for position, event in enumerate(events):
        if event.topic not in ("exit", "signal", "first-exit"):
            continue
        code = event.code
        if event.topic == "first-exit":
            code = next(
                (after.code for after in events[position + 1 : position + 3] if after.topic == "first-exit-code"), None
            )
        if event.message.id == "launchers.hydra-process":
            # MPICH prints a signal's number as if it were a status, and names the signal further down.
            code = next(
                (e.code for e in events[position : position + 4] if e.message.id == "launchers.hydra-signal"), code
            )
        # srun's label on a launcher's line means nothing, but a shell or a container reports its own process.
        own = event.topic == "signal" or event.message.id == "launchers.container-exit"
        ranks = event.ranks or frozenset([event.rank] if event.rank is not None and (own or event.pid) else [])
        exits.append(Exit(event, ranks, *_signal_or_status(code)))
    # torchrun's table lists the workers that it stopped before the one that failed.
    is_stopped = [ended.event.message.id == "torchrun.entry-exit" and ended.signal == SIGTERM for ended in exits]
    return [ended for _, ended in sorted(zip(is_stopped, exits, strict=True), key=lambda pair: pair[0])]


def _signal_or_status(code: str | None) -> tuple[int | None, int | None]:
    text = (code or "").lower()
    if not (digits := re.search(r"-?[0-9]{1,9}", text)):
        return next(
            (signal for name, signal in _BY_NAME.items() if text.removeprefix("sig").startswith(name)), None
        ), None
    number = int(digits[0])
    if text.startswith("signal") or number < 0:
        return abs(number), None
    return (number - 128, None) if 128 < number < 160 else (None, number)
