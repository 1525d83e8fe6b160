"""Under NCCL a waiting rank spins wherever it next needs its GPU. The collector's folder is simulated."""

from dataclasses import dataclass, replace

import pytest
from simulate import Gpu, smi_table

ITEM = ("main (train.py:61)",)
LOADER = ("get (queue.py:180)", "__next__ (torch/utils/data/dataloader.py:708)", "main (train.py:54)")
COPY = ("send_to_device (accelerate/utils/operations.py:158)", "__iter__ (accelerate/data_loader.py:585)", LOADER[-1])
BACKWARD = ("_engine_run_backward (torch/autograd/graph.py:829)", "main (train.py:58)")
BARRIER = ("barrier (torch/distributed/distributed_c10d.py:4640)", "main (train.py:70)")
OWN = ("score (train.py:20)", "main (train.py:66)")


@dataclass(frozen=True)
class Rank:
    frames: tuple[str, ...]
    state: str = "R,R"
    cpu: int = 100
    gpu: int = 100
    watts: int = 66
    earlier: tuple[str, ...] | None = None
    thread: str = "active"


def asleep(frames):
    return Rank(frames, "S,S", 0, 0, 40, thread="idle")


def collected(*ranks, gpus="own", alarm=True):
    files = {"output.log": "".join(f"step {step} loss 0.5\n" for step in range(1, 9))}
    summary = "stallscope-collect format=1 host=node01\n"
    for number, rank in enumerate(ranks):
        pid = 4100 + number
        summary += (
            f"stallscope-process host=node01 pid={pid} rank={number} world_size={len(ranks)} state={rank.state} "
            f"wchan=?,? cpu_percent={rank.cpu} io_bytes=0 rank_from=RANK\n"
        )
        for snapshot, frames in enumerate([rank.earlier or rank.frames, rank.frames], 1):
            head = f'Host: node01\nProcess {pid}: python train.py\n\nThread {pid} ({rank.thread}): "MainThread"\n'
            files[f"hang/stack-{pid}-{snapshot}.txt"] = head + "".join(f"    {frame}\n" for frame in frames)
    first_pid = 90000 if gpus == "other-pids" else 4100
    table = smi_table([Gpu({first_pid + number: 9000}, rank.gpu) for number, rank in enumerate(ranks)])
    for rank in ranks:
        table = table.replace("66W / 300W", f"{rank.watts}W /  300W", 1)
    if gpus == "shared":
        table = smi_table([Gpu({4100 + number: 3000 for number in range(len(ranks))})])
    files |= {"hang/nvidia-smi.txt": f"Host: node01\n{table}"} if gpus else {}
    files |= {"hang/alarm.txt": "stallscope-no-progress seconds=60\n"} if alarm else {}
    return files | {"hang/summary.txt": summary}


@pytest.mark.parametrize("gpus", ["own", "other-pids", "shared", None])
@pytest.mark.parametrize(
    "ranks",
    [
        [Rank(ITEM), asleep(LOADER)],
        [Rank(COPY), asleep(OWN)],
        [Rank(ITEM), asleep(OWN), Rank(COPY), Rank(BARRIER)],
        [Rank(ITEM), asleep(BACKWARD), Rank(BACKWARD, "S,S")],
        [Rank(ITEM), Rank(OWN, gpu=0, thread="active+gil")],
        [Rank(ITEM, cpu=15), asleep(OWN)],
    ],
    ids=["item", "copy", "three-lines", "in-backward", "python-loop", "crowded-host"],
)
def test_the_rank_that_does_not_spin_behind_its_gpu_is_the_culprit(answer, ranks, gpus):
    assert answer(collected(*ranks, gpus=gpus)) == ("straggler", [1])


def test_a_rank_that_computes_in_c_with_an_idle_gpu_does_not_wait(report):
    verdict = report(collected(Rank(ITEM), Rank(OWN, gpu=0))).verdict
    assert verdict.culprit_ranks == (1,)
    assert "score (train.py:20), while 1 other process seemed to wait for NCCL in main (train.py:61)" in verdict.summary


def test_a_gpu_that_draws_far_more_power_is_at_work(answer):
    assert answer(collected(Rank(OWN, watts=280), Rank(BARRIER))) == ("straggler", [0])
    assert answer(collected(Rank(OWN, watts=75), Rank(BARRIER))) == ("collective-mismatch", [])


def test_ranks_that_spin_on_different_lines_are_one_side_against_a_barrier(answer):
    assert answer(collected(Rank(ITEM), Rank(BARRIER), Rank(COPY))) == ("collective-mismatch", [1])


@pytest.mark.parametrize("gpus", ["own", None])
@pytest.mark.parametrize("waiters", [[BARRIER], [BARRIER] * 3, [BACKWARD] * 3])
def test_where_waiters_sleep_the_busy_rank_is_the_culprit(answer, waiters, gpus):
    assert answer(collected(Rank(OWN), *map(asleep, waiters), gpus=gpus)) == ("straggler", [0])


def test_by_the_cpu_alone_a_rank_asleep_in_backward_may_be_the_one_that_waits(answer):
    assert answer(collected(Rank(OWN), asleep(BACKWARD), gpus=None)) == ("straggler", [0])
    assert answer(collected(Rank(OWN), asleep(BACKWARD))) == ("straggler", [1])


def test_ranks_that_all_spin_at_different_lines_have_not_parted(answer):
    assert answer(collected(Rank(ITEM), Rank(COPY))) == ("inconclusive", [])


@pytest.mark.parametrize("gpus", ["own", None])
def test_a_running_job_is_not_accused(answer, gpus):
    moving = replace(Rank(ITEM), earlier=OWN)
    assert answer(collected(Rank(ITEM), moving, gpus=gpus, alarm=False)) == ("inconclusive", [])
