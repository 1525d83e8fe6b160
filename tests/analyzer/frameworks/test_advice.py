import pytest

FINALIZED = "*** The MPI_Comm_rank() function was called after MPI_FINALIZE was invoked.\n"
BAD_DEVICE = "RuntimeError: CUDA error: invalid device ordinal\n"


@pytest.mark.parametrize(("other", "is_advised"), [("", False), ("Horovod has been shut down.\n", True)])
def test_a_message_of_mpi_does_not_make_a_job_horovods(report, other, is_advised):
    verdict = report("[rank0]: " + BAD_DEVICE + other + "[rank0]: " + FINALIZED).verdict
    assert verdict.cause == "gpu-binding"
    assert any("hvd." in step for step in verdict.next_steps) is is_advised


def timed_out(rank, milliseconds):
    return (
        f"[rank{rank}]:[E ProcessGroupNCCL.cpp:616] [Rank {rank}] Watchdog caught collective operation timeout: "
        f"WorkNCCL(SeqNum=7, OpType=ALLREDUCE, NumelIn=1, NumelOut=1, Timeout(ms)={milliseconds}) ran for "
        f"{milliseconds + 9} milliseconds before timing out.\n"
    )


def test_a_longer_timeout_is_longer_than_the_one_that_applied(report):
    steps = " ".join(report(timed_out(5, 3 * 3_600_000)).verdict.next_steps)
    assert "from 3.0 hours" in steps
    assert "timedelta(hours=6)" in steps


def test_nobody_is_told_to_attach_after_a_timeout(report):
    steps = " ".join(report("".join(timed_out(rank, 600_000) for rank in (0, 1, 3))).verdict.next_steps)
    assert "If it hangs again" in steps
    assert "While it hangs" not in steps
    assert "while the job hangs" not in steps


def test_two_messages_of_one_kind_give_their_steps_once(report):
    verdict = report("ssh not successful for host n08\nPermission denied (publickey).\n").verdict
    assert verdict.next_steps == report("ssh not successful for host n08\n").verdict.next_steps


def test_a_closed_terminal_is_not_looked_up_in_the_scheduler(report):
    verdict = report("Received 1 death signal, shutting down workers\n").verdict
    assert "tmux" in verdict.next_steps[0]
    assert "sacct" not in " ".join(verdict.next_steps)


def test_a_bus_error_points_at_shared_memory(report):
    assert "/dev/shm" in report("Bus error (core dumped)\n").verdict.next_steps[0]


@pytest.mark.parametrize(
    ("own", "is_named"), [("Including non-PyTorch memory, this process has 9 GiB.", True), ("", False)]
)
def test_the_process_that_pytorch_saw_on_the_gpu_is_named(report, own, is_named):
    """In a container PyTorch does not know its own pid, and lists itself as any other process."""
    line = f"torch.OutOfMemoryError: CUDA out of memory. Process 88123 has 70.10 GiB memory in use. {own}\n"
    assert ("ps -f -p 88123" in report(line).verdict.next_steps[0]) is is_named


@pytest.mark.parametrize(
    "lines",
    [
        "InvalidArgumentError: 2 root error(s) found.\n  (0) INVALID_ARGUMENT:  the ledger went sideways\n",
        "quux.CompilerError: backend='inductor' raised:\nKeyError: the ledger went sideways\n",
        "ValidationError: 1 validation error for PlanConfig\n"
        "  Value error, the ledger went sideways [type=value_error, input_value=ArgsKwargs((), {})]\n",
    ],
)
def test_the_summary_quotes_the_error_and_not_its_wrapper(report, lines):
    assert "the ledger went sideways" in report(lines).verdict.summary
