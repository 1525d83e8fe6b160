import atexit
import os
from datetime import timedelta
from pathlib import Path

import faults
import torch
import torch.distributed as dist


def dump_flight_recorder(rank: int) -> None:
    """With NCCL, PyTorch does this by itself on a timeout."""
    Path(f"trace_rank_{rank}").write_bytes(torch._C._distributed_c10d._dump_fr_trace(True, False, False))


def main() -> None:
    dist.init_process_group("gloo", timeout=timedelta(seconds=60))
    rank = dist.get_rank()
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 1))
    # DDP's own statistics crash some CPU builds at this level, so only this group has it.
    dist.set_debug_level(dist.DebugLevel.DETAIL if os.environ.get("LAB_DETAIL") else dist.DebugLevel.OFF)
    metrics = dist.new_group(timeout=timedelta(seconds=5))  # start-up needs longer
    dist.set_debug_level(dist.DebugLevel.OFF)
    if os.environ["LAB_DUMPS"]:
        atexit.register(dump_flight_recorder, rank)
    for step in range(1, faults.STEPS + 1):
        faults.load_batch(rank, step)
        if faults.is_due("fewer-batches", rank, step):
            return
        if faults.is_due("extra-collective", rank, step):
            dist.broadcast(torch.zeros(2), src=0, group=metrics)
        dist.all_reduce(torch.ones(3 if faults.is_due("other-shape", rank, step) else 2), group=metrics)
        loss = model(torch.randn(4, 8)).square().mean()
        loss.backward()
        faults.report(rank, step, loss.item())
    if rank == 0:
        print("Training finished", flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
