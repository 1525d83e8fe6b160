"""A small DDP job on CPUs, in which rank 2 has the fault that the argument names. record_torchrun.sh runs it."""

import atexit
import os
import sys
import time
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist

fault = sys.argv[1]
dist.init_process_group("gloo", timeout=timedelta(seconds=float(os.environ.get("TIMEOUT", 10))))
rank = dist.get_rank()


def dump_flight_recorder() -> None:
    """With NCCL, PyTorch does this by itself on a timeout."""
    Path(f"trace_rank_{rank}").write_bytes(torch._C._distributed_c10d._dump_fr_trace(True, False, False))


def load_batch(step: int) -> torch.Tensor:
    if fault == "stuck" and (rank, step) == (2, 6):
        time.sleep(3600)
    return torch.randn(4, 7 if fault == "crash" and (rank, step) == (2, 6) else 8)


if fault == "mismatch":
    atexit.register(dump_flight_recorder)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 1))
for step in range(1, 9):
    loss = model(load_batch(step)).square().mean()
    loss.backward()
    if fault == "mismatch" and (rank, step) == (2, 6):
        dist.broadcast(loss.detach(), src=0)
    dist.all_reduce(loss.detach())
    if rank == 0:
        print(f"step {step} loss {loss.item():.3f}", flush=True)
dist.destroy_process_group()
