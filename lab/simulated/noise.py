"""What looks alarming, and does no harm."""

from lab.simulated import cascades
from lab.simulated.job import Job

_WARNINGS = (
    "socketFinalizeAccept: wrong magic 3a1f != 9c02",
    "NET/IB : mlx5_0:1 Got async event : client reregistration",
    "NET/IB : mlx5_0:1 Got async event : GID table change",
    "Cannot initialize CollNet, using point-to-point network instead",
    "Could not find a path for pattern 4, falling back to simple order",
)
_PRINTS = (
    "W tensorflow/core/common_runtime/bfc_allocator.cc:243] Allocator (GPU_0_bfc) ran out of memory trying to allocate "
    "2.59GiB with freed_by_count=0. The caller indicates that this is not a failure, but may mean that there could be "
    "performance gains if more memory were available.",
    "E tensorflow/stream_executor/cuda/cuda_blas.cc:2981] Unable to register cuBLAS factory: Attempting to register "
    "factory for plugin cuBLAS when one has already been registered",
    "/opt/lib/python3.10/site-packages/torch/cuda/amp.py:12: UserWarning: the call is deprecated and will be an error",
    "Gradient overflow.  Skipping step, loss scaler 0 reducing loss scale to 32768.0",
    "WARNING: the metrics server did not answer (timeout), retrying",
    "Exception ignored in: <function _Iter.__del__ at 0x7f2b>\nTraceback (most recent call last):\n"
    '  File "/opt/lib/python3.10/site-packages/loader.py", line 14, in __del__\n    self._close()\n'
    "AssertionError: can only test a child process",
)


def start_slowly(job: Job) -> None:
    if job.is_horovod and job.rng.random() < 0.2:
        cascades.stall_warnings(job, {"broadcast.fc.weight": [job.rng.choice(job.ranks)]}, count=1)


def add(job: Job) -> None:
    rng = job.rng
    for _ in range(rng.randrange(4)):
        job.say(rng.choice(job.ranks), rng.choice(_PRINTS))
    if job.has_nccl_info and rng.random() < 0.5:
        job.warn(rng.choice(job.ranks), rng.choice(_WARNINGS))
    if rng.random() < 0.15:
        job.say(
            rng.choice(job.ranks), "RuntimeError: CUDA out of memory. Tried to allocate 1.00 GiB; halving the batch"
        )
    if rng.random() < 0.2:
        rank, seconds = rng.choice(job.ranks), rng.randrange(3, 20) * 86400
        job.wait(-seconds)
        job.kernel_log(rank, f"NVRM: Xid (PCI:0000:{job.bus(rank)}:00): 31, pid=977, name=python, MMU Fault")
        job.wait(seconds)
