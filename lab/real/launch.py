"""Run a planned job, and leave what its owner would have kept."""

import contextlib
import os
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path

from lab.real.plan import Plan

_START_SECONDS = 120
_PATIENCE_SECONDS = {"horovod": 9, "torchrun": 20}  # after the fault, before the owner gives up


class DidNotStartError(Exception):
    """The job failed by itself, before its fault was due."""


def run(plan: Plan, environment: Path, folder: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch, (folder / "job.log").open("wb") as log:
        reached = Path(scratch, "reached")
        command, variables = _horovod(plan) if plan.stack == "horovod" else _torchrun(plan)
        variables |= {
            "PATH": f"{environment / 'bin'}:/usr/bin:/bin",
            "OMP_NUM_THREADS": "1",
            **fault_variables(plan.fault, plan.rank, plan.step, reached),
            "LAB_PROGRESS": plan.progress,
            "LAB_ALL_PRINT": "1" * plan.all_print,
            "LAB_DUMPS": "1" * plan.keeps_trace,
        }
        with subprocess.Popen(
            command, cwd=folder, env=variables, stdin=subprocess.DEVNULL, stdout=log, stderr=log
        ) as launcher:
            try:
                _watch(plan, launcher, reached)
            finally:
                if launcher.poll() is None:
                    kill(launcher.pid)
    if not plan.keeps_log:
        (folder / "job.log").unlink()


def fault_variables(fault: str, rank: int, step: int, reached: Path) -> dict[str, str]:
    return {"LAB_FAULT": fault, "LAB_RANK": str(rank), "LAB_STEP": str(step), "LAB_REACHED": str(reached)}


def await_fault(launcher: subprocess.Popen[bytes], reached: Path) -> None:
    deadline = time.monotonic() + _START_SECONDS
    while not reached.exists():
        if launcher.poll() is not None or time.monotonic() > deadline:
            raise DidNotStartError("the job did not reach its fault")
        time.sleep(0.02)


def free_port() -> int:
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        return int(free.getsockname()[1])


def _watch(plan: Plan, launcher: subprocess.Popen[bytes], reached: Path) -> None:
    await_fault(launcher, reached)
    if plan.fault == "terminated":
        launcher.terminate()
    with contextlib.suppress(subprocess.TimeoutExpired):
        launcher.wait(_START_SECONDS if plan.fault in ("none", "slow") else _PATIENCE_SECONDS[plan.stack])


def kill(pid: int) -> None:
    """All at once and with no last words, as if the log had been copied while the job hung."""
    family = [pid]
    for member in family:
        with contextlib.suppress(OSError):
            for children in Path(f"/proc/{member}/task").glob("*/children"):
                family += map(int, children.read_text().split())
    for sent in (signal.SIGSTOP, signal.SIGKILL):
        for member in family:
            with contextlib.suppress(ProcessLookupError):
                os.kill(member, sent)


def _horovod(plan: Plan) -> tuple[list[str], dict[str, str]]:
    command = ["mpiexec", "-launcher", "fork", "-hosts", "127.0.0.1", "-iface", "lo", "-n", str(plan.size)]
    variables = {"FI_PROVIDER": "tcp", "FI_TCP_IFACE": "lo", "HOROVOD_CYCLE_TIME": "10"}
    variables["HOROVOD_STALL_CHECK_TIME_SECONDS"] = "1" if plan.fault not in ("none", "slow") else "10"
    if plan.keeps_trace:
        variables |= {"HOROVOD_TIMELINE": "timeline.json", "HOROVOD_TIMELINE_MARK_CYCLES": "1"}
    if plan.is_verbose:
        variables["HOROVOD_CACHE_CAPACITY"] = "0"
    script = str(Path(__file__).with_name("train_horovod.py"))
    return [*command, *["-prepend-rank"] * plan.tags, "python", script], variables


def _torchrun(plan: Plan) -> tuple[list[str], dict[str, str]]:
    port = free_port()
    command = ["torchrun", f"--nproc-per-node={plan.size}", "--master-addr=127.0.0.1", f"--master-port={port}"]
    variables = {"GLOO_SOCKET_IFNAME": "lo", "LAB_DETAIL": "1" * plan.is_verbose}
    return [*command, *["--tee=3"] * plan.tags, str(Path(__file__).with_name("train_torch.py"))], variables
