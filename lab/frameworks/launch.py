"""Start a planned job as its framework's users do, and keep what it prints."""

import contextlib
import os
import signal
import subprocess
import tempfile
from pathlib import Path

from lab.frameworks.plan import Plan
from lab.real import launch

_JOIN_SECONDS = 12  # for a host that will never come
_PATIENCE_SECONDS = 25  # after the fault, before the owner gives up
_LONG_SECONDS = 120
_OFFLINE = {
    "MASTER_ADDR": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "HF_HUB_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "DO_NOT_TRACK": "1",
}
_ON_CPUS = {"DS_ACCELERATOR": "cpu", "JAX_PLATFORMS": "cpu", "CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1"}
# The pipe stays open while any rank lives, so ranks that outlive their launcher are heard out.
_ONE_LOG = 'set -o pipefail; "${@:2}" 2>&1 | cat > "$1/job.log"'
_A_LOG_EACH = """
for ((rank = 0; rank < LAB_STARTED; rank++)); do "${@:2}" $rank &> "$1/job.$rank.log" & pids+=($!); done
for pid in "${pids[@]}"; do wait $pid || status=1; done
exit $status
"""


def run(plan: Plan, environment: Path, folder: Path) -> None:
    with tempfile.TemporaryDirectory() as name:
        scratch, port = Path(name), launch.free_port()
        (scratch / "hostfile").write_text(f"127.0.0.1 slots={plan.started}\n127.0.0.2 slots={plan.started}\n")
        shell = ["bash", "-c", _A_LOG_EACH if plan.framework == "jax" else _ONE_LOG, "job", str(folder)]
        with subprocess.Popen(
            [*shell, *_command(plan, port)],
            cwd=scratch,
            env=_variables(plan, environment, scratch, port),
            stdin=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        ) as job:
            try:
                _watch(plan, job, scratch / "reached")
            finally:
                if job.poll() is None:
                    launch.kill(job.pid)
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(job.pid, signal.SIGKILL)  # orphans


def _watch(plan: Plan, job: subprocess.Popen[bytes], reached: Path) -> None:
    if plan.fault != "absent-host":
        launch.await_fault(job, reached)
    with contextlib.suppress(subprocess.TimeoutExpired):
        job.wait(_LONG_SECONDS if plan.fault in ("none", "absent-host") else _PATIENCE_SECONDS)
    if (job.returncode == 0) != (plan.fault == "none"):
        raise launch.DidNotStartError(f"{plan.framework} with fault {plan.fault} ended with status {job.returncode}")


def _variables(plan: Plan, environment: Path, scratch: Path, port: int) -> dict[str, str]:
    return {
        **_OFFLINE,
        **_ON_CPUS,
        **launch.fault_variables(plan.fault, plan.rank, plan.step, scratch / "reached"),
        "PATH": f"{environment / 'bin'}:/usr/bin:/bin",
        "PYTHONPATH": str(Path(launch.__file__).parent),  # for faults.py
        "HOME": str(scratch),
        "TMPDIR": str(scratch),
        "MASTER_PORT": str(port),
        "LAB_SIZE": str(plan.size),
        "LAB_STARTED": str(plan.started),
        "LAB_JOIN_SECONDS": str(_JOIN_SECONDS if plan.fault == "absent-host" else _LONG_SECONDS),
        "LAB_PROGRESS": plan.progress,
        "LAB_ALL_PRINT": "1" * plan.all_print,
    }


def _command(plan: Plan, port: int) -> list[str]:
    join = f"--rdzv_conf=timeout={_JOIN_SECONDS}" * (plan.hosts > 1)
    master = f"--master_addr=127.0.0.1 --master_port={port}"
    match plan.framework:
        case "accelerate":  # --multi_gpu is what makes it start several processes without MPI
            words = f"accelerate launch --multi_gpu --num_processes={plan.size} --num_machines={plan.hosts} {join}"
            words += f" --machine_rank=0 --same_network --main_process_ip=127.0.0.1 --main_process_port={port}"
        case "fsdp2":
            words = f"torchrun --nnodes={plan.hosts} --node_rank=0 --nproc_per_node={plan.started} {master} {join}"
        case "deepspeed" if plan.hosts > 1:
            words = f"deepspeed --hostfile=hostfile --no_ssh --no_ssh_check --node_rank=0 {master}"
        case "deepspeed":
            words = f"deepspeed --num_accelerators={plan.size} {master}"
        case _:
            words = "python"
    return [*words.split(), *["--tee=3"] * plan.tags, str(Path(__file__).with_name(f"train_{plan.framework}.py"))]
