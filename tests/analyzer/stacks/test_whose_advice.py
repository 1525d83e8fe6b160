import pytest

FINALIZED = "*** The MPI_Comm_rank() function was called after MPI_FINALIZE was invoked.\n"
BAD_DEVICE = "RuntimeError: CUDA error: invalid device ordinal\n"


@pytest.mark.parametrize(("other", "is_advised"), [("", False), ("Horovod has been shut down.\n", True)])
def test_a_message_of_mpi_does_not_make_a_job_horovods(report, other, is_advised):
    verdict = report("[rank0]: " + BAD_DEVICE + other + "[rank0]: " + FINALIZED).verdict
    assert verdict.cause == "gpu-binding"
    assert any("hvd." in step for step in verdict.next_steps) is is_advised
