"""What happens between two steps. A hang writes down when it began and on which line, and prints nothing."""

import os
import queue
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path

import torch

EVENT, STEPS = os.environ["LAB_EVENT"], 18
_RANK, _STEP, _SECONDS = (int(os.environ[f"LAB_{name}"]) for name in ("RANK", "STEP", "SECONDS"))


def before_training() -> None:
    if EVENT == "slow-start":
        time.sleep(_SECONDS)


def after_step(rank: int, step: int, loss: float, lone_collective: Callable[[], None]) -> None:
    if rank == 0:
        print(os.environ["LAB_PROGRESS"].format(step=step, loss=loss, steps=STEPS), flush=True)
    time.sleep(0.5)
    if step == _STEP and (rank == _RANK or EVENT == "evaluation"):
        work = {"compilation": build_kernel, "checkpoint": keep_state, "lone-collective": lone_collective}
        work.get(EVENT, score if EVENT.startswith("evaluation") else block)()


def hangs_on_the_next_line() -> None:
    caller = sys._getframe(1)
    Path(os.environ["LAB_REACHED"]).write_text(f"{Path(caller.f_code.co_filename).name}:{caller.f_lineno + 1}")


def block() -> None:
    if EVENT == "sleep":
        hangs_on_the_next_line()
        time.sleep(3600)
    elif EVENT == "lock":
        with (lock := threading.Lock()):
            hangs_on_the_next_line()
            lock.acquire()
    elif EVENT == "queue":
        hangs_on_the_next_line()
        queue.Queue().get()
    elif EVENT == "socket":
        pair = socket.socketpair()
        hangs_on_the_next_line()
        pair[0].recv(1)
    elif EVENT == "child":
        hangs_on_the_next_line()
        subprocess.run(["sleep", "3600"], check=True)
    elif EVENT == "frozen":
        hangs_on_the_next_line()
        os.kill(os.getpid(), signal.SIGSTOP)


def score() -> None:
    """A sleep stands in for the GPU."""
    for _ in range(5 * _SECONDS):
        torch.randn(64, 64).square().mean()
        time.sleep(0.2)


def keep_state() -> None:
    """To a slow disk."""
    with Path("state.bin").open("wb", buffering=0) as file:
        for _ in range(_SECONDS):
            file.write(bytes(1 << 19))
            time.sleep(1)


def build_kernel() -> None:
    """As for a new input shape: the rank waits for a compiler."""
    compiler = f"""
import argparse, time
source, end = open(argparse.__file__).read(), time.time() + {_SECONDS}
while time.time() < end:
    compile(source, "kernel", "exec")
    time.sleep(0.1)
"""
    subprocess.run([sys.executable, "-c", compiler], check=True)
