"""The part of a training script that goes wrong. It prints nothing of its own."""

import ctypes
import os
import random
import shutil
import signal
import time
from collections.abc import Callable
from pathlib import Path

FAULT = os.environ["LAB_FAULT"]
STEPS = 24
_BUGS: list[Callable[[], object]] = [lambda: os.environ["LABELS"], lambda: int("n/a"), [].pop, lambda: 1 / 0]
_RANK, _STEP = int(os.environ["LAB_RANK"]), int(os.environ["LAB_STEP"])


def is_due(fault: str, rank: int, step: int) -> bool:
    return (fault, rank, step) == (FAULT, _RANK, _STEP)


def load_batch(rank: int, step: int) -> None:
    time.sleep(0.25 if (FAULT, rank) == ("slow", _RANK) else 0.05)
    if (rank, step) != (_RANK, _STEP):
        return
    Path(os.environ["LAB_REACHED"]).touch()
    if FAULT == "stuck":
        time.sleep(3600)
    elif FAULT == "frozen":
        os.kill(os.getpid(), signal.SIGSTOP)
    elif FAULT in ("sigkill", "dead-worker"):  # there, this runs in a DataLoader worker
        os.kill(os.getpid(), signal.SIGKILL)
    elif FAULT == "segfault":
        ctypes.string_at(0)
    elif FAULT == "disk-full":
        Path("/dev/full").write_bytes(bytes(1 << 16))
    elif FAULT == "exception":
        random.Random(step).choice(_BUGS)()


def evaluate() -> None:
    time.sleep(3600)


def local_copy(checkpoint: str, rank: int) -> Path:
    """Each rank reads its host's copy of a checkpoint folder, and one of the copies was cut short."""
    copy = Path(shutil.copytree(checkpoint, f"local{rank}/{checkpoint}"))
    if rank == _RANK:
        Path(os.environ["LAB_REACHED"]).touch()
        for file in copy.rglob("*.*"):
            os.truncate(file, file.stat().st_size // 2)
    return copy


def steps(rank: int) -> int:
    if (FAULT, rank) != ("fewer-batches", _RANK):
        return STEPS
    return _STEP


def report(rank: int, step: int, loss: float) -> None:
    if rank == 0 or os.environ["LAB_ALL_PRINT"]:
        print(os.environ["LAB_PROGRESS"].format(step=step, loss=loss, steps=STEPS), flush=True)
