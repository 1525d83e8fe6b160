"""The model and data of the PyTorch jobs."""

import os
from datetime import timedelta

import faults
import torch
from torch.distributed import distributed_c10d

SIZE, PER_HOST = int(os.environ["LAB_SIZE"]), int(os.environ["LAB_STARTED"])
JOIN_TIMEOUT = timedelta(seconds=int(os.environ["LAB_JOIN_SECONDS"]))
RESUMES = faults.FAULT == "bad-checkpoint"


class Shard(torch.utils.data.Dataset):
    def __init__(self, rank: int) -> None:
        self.rank = rank

    def __len__(self) -> int:
        return faults.steps(self.rank)

    def __getitem__(self, index: int) -> torch.Tensor:
        faults.load_batch(self.rank, index + 1)
        return torch.randn(4, 8)


def loader(rank: int) -> torch.utils.data.DataLoader:
    return torch.utils.data.DataLoader(Shard(rank), batch_size=None, num_workers=int(faults.FAULT == "dead-worker"))


def network() -> torch.nn.Module:
    return torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.ReLU(), torch.nn.Linear(16, 4))


def end_step(rank: int, step: int, loss: float) -> None:
    faults.report(rank, step, loss)
    if step == 2:  # start-up needs a long timeout, and a fault should not take that long to show
        for group in distributed_c10d._world.pg_map:
            distributed_c10d._set_pg_timeout(timedelta(seconds=5), group)
    if faults.is_due("main-only-work", rank, step):
        faults.evaluate()
