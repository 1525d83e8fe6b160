"""The tasks that `srun` starts are not our descendants. `srun --overlap` runs this module beside them, on each node."""

import json
import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from stallscope.app import processes
from stallscope.app.live import evidence, look
from stallscope.app.live.messages import say_once

_ANSWER_SECONDS, _CLEANING_SECONDS = 90, 10
# With these of the job's options, the probe would not start, or would see only one task's GPUs.
_NOT_INHERITED = ("NTASKS_PER_GPU", "GPUS_PER_TASK", "TRES_PER_TASK", "GPU_BIND", "TRES_BIND")


def are_in_use(pids: Sequence[int]) -> bool:
    return "SLURM_JOB_ID" in os.environ and any(processes.read(f"/proc/{pid}/comm") == "srun\n" for pid in pids)


def remove_pipes(settings: Mapping[str, str]) -> None:
    """Remove the job's dump pipes. If it has left any here, it has on the allocation's other nodes too."""
    starts_tasks = os.environ.get("SLURM_JOB_NUM_NODES", "1") != "1" and "SLURM_STEP_NUM_TASKS" not in os.environ
    if evidence.remove_pipes(settings) and starts_tasks:
        processes.output_of(_on_each_node("remove-pipes", Path(), settings), _CLEANING_SECONDS)


def ask(task: str, folder: Path, settings: Mapping[str, str]) -> list[list[int]]:
    """Each node's answer, and an empty one if any is missing."""
    lines = processes.output_of(_on_each_node(task, folder, settings), _ANSWER_SECONDS).splitlines()
    answers = [json.loads(line.partition(__name__)[2]) for line in lines if __name__ in line]
    if len(answers) < int(os.environ.get("SLURM_JOB_NUM_NODES", "1")):
        say_once(f"not every node answers `srun --overlap {sys.executable}`, so only part of the job is visible")
        answers.append([])
    return [each for each in answers if each is not None] or [[]]


def _on_each_node(task: str, folder: Path, settings: Mapping[str, str]) -> list[str]:
    count = os.environ.get("SLURM_JOB_NUM_NODES", "1")
    srun = f"srun --overlap --nodes={count} --ntasks={count} --ntasks-per-node=1 --mpi=none --export=ALL --quiet"
    unset = [f"-uSLURM_{name}" for name in _NOT_INHERITED]
    return [
        "env",
        *unset,
        *srun.split(),
        sys.executable,
        "-Pm",
        __name__,
        task,
        str(folder),
        json.dumps(dict(settings)),
    ]


def _answer(task: str, folder: Path, settings: Mapping[str, str]) -> list[int] | None:
    """None on a node that the job does not use."""
    if task == "remove-pipes":
        evidence.remove_pipes(settings)
        return []
    node = os.environ["SLURMD_NODENAME"]
    marks = {f"{evidence.MARK}={settings[evidence.MARK]}", f"SLURMD_NODENAME={node}"}
    every_pid = (int(each.name) for each in Path("/proc").glob("[0-9]*"))
    marked = (pid for pid in every_pid if marks <= set(processes.read(f"/proc/{pid}/environ").split("\0")))
    if not (pids := [pid for pid in marked if "SLURM_STEP_ID" in processes.numbers_of(pid)]):
        return None
    ranks = processes.ranks_among(pids)
    if task == "look":
        return list(look.look_at(pids, ranks, has_other_hosts=os.environ.get("SLURM_JOB_NUM_NODES", "1") != "1"))
    evidence.collect(folder / node, pids, ranks, settings, task == evidence.COLLECT_IN_TRAINING)
    return []


if __name__ == "__main__":
    answer = _answer(sys.argv[1], Path(sys.argv[2]), json.loads(sys.argv[3]))
    os.write(1, f"{__spec__.name} {json.dumps(answer)}\n".encode())
