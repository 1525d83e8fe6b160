"""torchrun, and what the cluster knows."""

import pytest
import simulate
from simulate import nccl, nccl_init, tagged
from simulate_torch import failure_table, labelled

OOM = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB\n"
STEPS = "step 1 loss 3\nstep 2 loss 2\nstep 3 loss 1\n"


def lost_peer(*ranks):
    return "".join(f"[rank{rank}]: RuntimeError: Connection closed by peer [10.0.0.7]:5034\n" for rank in ranks)


CASES = {
    "a table gives the global rank": (OOM + failure_table({6: 1, 4: -15}), "gpu-oom", [6]),
    "srun's tasks are nodes": (
        labelled(1, OOM + failure_table({6: 1})) + "srun: error: node02: task 1: Exited with exit code 1\n",
        "gpu-oom",
        [6],
    ),
    "a tee tag is a local rank": (f"[default2]:{OOM}" + failure_table({4: -6, 6: 1}), "gpu-oom", [6]),
    "which alone names no rank": (f"[default2]:{OOM}", "gpu-oom", []),
    "nor does a log folder": ({"run/attempt_0/2/stderr.log": OOM}, "gpu-oom", []),
    "a log folder with its table": (
        {"run/attempt_0/2/stderr.log": OOM, "out": failure_table({4: 1, 6: 1})},
        "gpu-oom",
        [6],
    ),
    "one worker is killed": (failure_table({5: -9, 4: -15, 6: -15}), "killed", [5]),
    "a segfault": (failure_table({5: -11, 4: -15}), "rank-crash", [5]),
    "Root Cause alone is no culprit": (failure_table({5: 1, 4: -15}), "inconclusive", []),
    "nor is an abort": (failure_table({5: -6, 4: -15}), "inconclusive", []),
    "a worker that is in no table left": (
        "world_size=4\n" + lost_peer(0, 1) + failure_table({0: 1, 1: 1, 3: -15}),
        "early-exit",
        [2],
    ),
    "an exit warning after a complaint": (
        lost_peer(0) + "[rank0]: destroy_process_group() was not called before program exit\n",
        "inconclusive",
        [],
    ),
    "DeepSpeed's command names no rank": (
        "['python', 'train.py', '--local_rank=1'] exits with return code = -11\n",
        "rank-crash",
        [],
    ),
    "a second address was free": (
        "[c10d] The server socket has failed to bind to [::]:29500 (errno: 98 - Address already in use).\n",
        "inconclusive",
        [],
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_who_is_blamed(answer, case):
    files, *expected = CASES[case]
    assert list(answer(files)) == expected


@pytest.mark.parametrize(
    "files",
    [
        f"{STEPS}[rank1]: {OOM}"
        + failure_table({1: 1}).partition("torch.distributed.elastic")[0]
        + f"{STEPS}[rank2]: KeyError: 'x'\n"
        + failure_table({2: 1}),
        {"run/attempt_0/1/stderr.log": f"[rank1]: {OOM}", "run/attempt_1/2/stderr.log": "[rank2]: KeyError: 'x'\n"},
    ],
)
def test_restarts_are_attempts_of_their_own(report, files):
    diagnosis = report(files)
    assert (len(diagnosis.attempts), diagnosis.verdict.cause, diagnosis.verdict.culprit_ranks) == (
        2,
        "rank-crash",
        (2,),
    )


SACCT = """JobID           JobName      State ExitCode
------------ ---------- ---------- --------
4710              train OUT_OF_ME+    0:125
4711              train    TIMEOUT      0:0
4711.batch        batch  CANCELLED     0:15
4712              train  NODE_FAIL      1:0
"""


@pytest.mark.parametrize(
    ("log", "kind"), [("slurm-4710.out", "cgroup-limit"), ("slurm-4711.out", "time-limit"), ("log", "just-stops")]
)
def test_sacct_counts_only_for_this_job(report, log, kind):
    assert report({log: STEPS, "sacct.txt": SACCT}).verdict.kind == kind


@pytest.mark.parametrize(
    ("status", "cause"),
    [
        (
            "Name:     train-0\nNode:     gpu-6/10.0.0.6\n\nName:     train-1\nNode:     "
            "gpu-7/10.0.0.7\n      Reason:       OOMKilled\n",
            "host-oom",
        ),
        (
            "train-0   1/1   Running   0   12m   10.1.0.8   gpu-6   <none>   <none>\ntrain-1   0/1   "
            "OOMKilled   0   12m   10.1.0.9   gpu-7   <none>   <none>\n",
            "host-oom",
        ),
        (
            "9m Normal Scheduled pod/train-1 Successfully assigned ml/train-1 to gpu-7\n1m Warning "
            "Evicted pod/train-1 The node was low on resource: ephemeral-storage.\n",
            "storage",
        ),
    ],
)
def test_a_pod_stands_for_its_node(report, status, cause):
    verdict = report({"job.log": STEPS, "pods.txt": status}).verdict
    assert (verdict.cause, verdict.culprit_hosts) == (cause, ("gpu-7",))
    assert "Pod train-1 ran on node gpu-7" in verdict.summary


def test_a_nodes_kernel_line_is_tied_to_the_pod_on_it(report):
    files = simulate.lost_gpu()
    kernel = "".join(f"gpu-7 kernel: {line}\n" for line in files["dmesg-node02.txt"].splitlines())
    verdict = report(
        {"job.log": files["job.log"], "kernel": kernel, "events": "Successfully assigned ml/node02 to gpu-7\n"}
    ).verdict
    assert (verdict.cause, verdict.culprit_ranks, verdict.culprit_hosts) == ("gpu-fault", (6,), ("gpu-7",))
    assert "kubectl cordon gpu-7" in verdict.next_steps[0]


@pytest.mark.parametrize(
    ("pairs", "hosts", "action"),
    [
        ([(0, 3), (4, 3), (8, 4)], ("node03",), "drain"),
        ([(0, 3), (4, 3)], ("node03",), "collect"),
        ([(0, 2), (8, 4)], (), "retry"),
        ([(0, 2), (4, 1)], (), "retry"),
    ],
)
def test_the_host_that_all_infiniband_errors_share(report, pairs, hosts, action):
    log = "".join(nccl_init(rank, 16) for rank in range(16)) + STEPS
    for rank, node in pairs:
        log += nccl(
            rank,
            f"net_ib.cc:1 NCCL WARN NET/IB: Got completion from peer 192.0.2.{node}<4411> with status=12 hca mlx5_1",
        )
    verdict = report(log).verdict
    assert (verdict.cause, verdict.culprit_hosts, verdict.action) == ("network-fault", hosts, action)
    assert ("mlx5_1" in verdict.summary) == (action == "drain")


def ras(count):
    return (
        f"#0-0 (5be1c07d22aa9f43) MISMATCH\n  7 ranks have launched up to operation {count + 1}\n"
        f"  Rank 5 has launched up to operation {count} -- GPU 1 managed by process 4012 on node 192.0.2.2\n"
        + "\n"
        * 20
    )


def test_ras_counts_matter_when_they_stay(answer, report):
    assert answer(ras(900)) == answer(ras(900) + ras(950)) == ("inconclusive", [])
    verdict = report(
        {"job.log": "".join(nccl_init(rank, 8) for rank in range(8)), "a": ras(900), "b": ras(900)}
    ).verdict
    assert (verdict.cause, verdict.culprit_ranks, verdict.culprit_hosts) == ("straggler", (5,), ("node02",))


def test_ras_names_a_dead_process(answer):
    dead = (
        "DEAD\n  1 job process is considered dead (unreachable via the RAS network)\n  Process 4012 on node "
        "192.0.2.2 managing GPU 1\n"
    )
    assert answer("".join(nccl_init(rank, 8) for rank in range(8)) + dead) == ("straggler", [5])


WAITS = ["all_reduce (torch/distributed/distributed_c10d.py:3252)", "<module> (train.py:28)"]
SAVES = ["_save (torch/serialization.py:900)", "save_state (train.py:51)", "<module> (train.py:30)"]
WORKER = ["get (multiprocessing/queues.py:113)", "_worker_loop (torch/utils/data/_utils/worker.py:275)"]


def py_spy(pid, frames):
    main = "".join(f"    {frame}\n" for frame in frames)
    helper = "    wait (threading.py:320)\n    _bootstrap (threading.py:995)\n"
    return (
        f'Process {pid}: python train.py\n\nThread {pid} (idle): "MainThread"\n{main}Thread 9 (idle): "T"\n{helper}\n'
    )


def test_the_odd_stack_is_named_by_its_pid_and_helpers_are_ignored(report):
    stacks = "".join(py_spy(simulate.pid(rank), SAVES if rank == 2 else WAITS) for rank in range(4)) + py_spy(
        77, WORKER
    )
    verdict = report({"stacks": stacks, "job.log": "".join(nccl_init(rank, 4) for rank in range(4))}).verdict
    assert (verdict.cause, verdict.kind, verdict.culprit_ranks) == ("straggler", "checkpoint", (2,))
    assert verdict.evidence[0].text.strip() == "save_state (train.py:51)"


@pytest.mark.parametrize("stacks", [[WAITS] * 3, [SAVES] * 3, [WAITS, SAVES, SAVES]])
def test_stacks_without_an_odd_one_blame_nobody(answer, stacks):
    assert answer("".join(py_spy(pid, frames) for pid, frames in enumerate(stacks, 100))) == ("inconclusive", [])


def test_faulthandler_stacks_explain_a_horovod_stall(report):
    def dumped(rank, frame):
        heading = "Timeout (0:10:00)!\nThread 0x00007f16 (most recent call first):"
        return tagged(rank, f'{heading}\n  File {frame}\n  File "train.py", line 9 in <module>')

    log = "".join(dumped(rank, '"/env/horovod/torch/mpi_ops.py", line 944 in synchronize') for rank in (0, 1))
    log += dumped(2, '"/env/lib/python3.11/filelock/_api.py", line 3 in acquire') + simulate.stall(
        {2: simulate.GRADIENTS}
    )
    verdict = report(log).verdict
    assert (verdict.kind, verdict.culprit_ranks) == ("lock", (2,))


def test_lightning_names_the_rank_of_the_child_that_ended(answer):
    line = "[rank: 3] Child process with PID 88 terminated with code -9. Forcefully terminating all other processes\n"
    assert answer(line) == ("killed", [3])
