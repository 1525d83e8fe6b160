"""Record jobs: python -m lab.stragglers.train FOLDER SEED... Sleep stands in for work, so ranks can share a core."""

import multiprocessing
import random
import sys
import tempfile
import time
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch
import torch._inductor.config  # the profiler loads it: once here, instead of in every rank
import torch.distributed as dist
from torch import nn, profiler
from torch.utils.data import DataLoader, Dataset

from lab.stragglers.plan import Plan

_UNPROFILED_STEPS = 3
_BATCH, _WIDTH = 4, 64


class Work:
    def __init__(self, plan: Plan, rank: int) -> None:
        self.plan, self.rank, self.step, self._random = plan, rank, 0, random.Random(f"{plan.seed} {rank}")
        self.group: Any = None

    def do(self, place: str, share: float = 1) -> None:
        usual = self.plan.seconds[place] * self._random.lognormvariate(0, self.plan.jitter)
        time.sleep(share * (usual + self.plan.delay(self.rank, self.step) * (place == self.plan.place)))


class Layer(torch.autograd.Function):
    """With a group, it reduces in both passes, as a tensor-parallel layer does."""

    @staticmethod
    def forward(context: Any, values: torch.Tensor, work: Work) -> torch.Tensor:
        context.work = work
        work.do("forward", 0.5)
        return _reduced(values, work)

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None]:
        context.work.do("backward", 0.5)
        return _reduced(gradient, context.work), None


def _reduced(values: torch.Tensor, work: Work) -> torch.Tensor:
    values = values.clone()
    if work.group:
        dist.all_reduce(values, group=work.group)
    return values


class Model(nn.Module):
    def __init__(self, work: Work) -> None:
        super().__init__()
        self.work, self.layers = work, nn.ModuleList(nn.Linear(_WIDTH, _WIDTH) for _ in range(3))

    def forward(self, values: torch.Tensor) -> torch.Tensor:
        for layer in self.layers[:-1]:
            values = Layer.apply(layer(values), self.work)
        return self.layers[-1](values)


class Samples(Dataset[torch.Tensor]):
    def __init__(self, work: Work) -> None:
        self.work = work

    def __len__(self) -> int:
        return _BATCH * (self.work.plan.steps + _UNPROFILED_STEPS)

    def __getitem__(self, index: int) -> torch.Tensor:
        if index % _BATCH == 0:
            self.work.do("data")
        return torch.randn(_WIDTH)


def train(plan: Plan, rank: int, meeting: str, folder: Path) -> None:
    dist.init_process_group("gloo", f"file://{meeting}", timedelta(seconds=120), plan.size, rank)
    work, replicas = Work(plan, rank), None
    if plan.layout == "sub-groups":
        work.group = [dist.new_group([first, first + 1]) for first in range(0, plan.size, 2)][rank // 2]
        replicas = [dist.new_group(list(range(first, plan.size, 2))) for first in (0, 1)][rank % 2]
    model: nn.Module = Model(work)
    if plan.layout != "by-hand":
        buckets = 0.01 if plan.layout == "buckets" else 25
        model = nn.parallel.DistributedDataParallel(model, process_group=replicas, bucket_cap_mb=buckets)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.001)
    optimizer.register_step_pre_hook(lambda *_: work.do("optimizer"))
    path = folder / f"trace_{rank}.json{'.gz' * plan.is_gzipped}"
    with profiler.profile(
        schedule=profiler.schedule(wait=1, warmup=_UNPROFILED_STEPS - 1, active=plan.steps, repeat=1),
        on_trace_ready=lambda trace: rank == plan.absent_rank or trace.export_chrome_trace(str(path)),
        record_shapes=True,
    ) as trace:
        work.step = -_UNPROFILED_STEPS
        for batch in DataLoader(Samples(work), _BATCH):
            with profiler.record_function("augment"):
                work.do("regions")
            optimizer.zero_grad()
            model(batch).square().mean().backward()
            for parameter in model.parameters() if plan.layout == "by-hand" else ():
                dist.all_reduce(parameter.grad)
            optimizer.step()
            work.do("gaps")
            work.step += 1
            trace.step()
    dist.barrier()
    dist.destroy_process_group()


def record(plan: Plan, folder: Path) -> None:
    unfinished = folder.with_suffix(".part")
    unfinished.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        forked = multiprocessing.get_context("fork")
        ranks = [forked.Process(target=train, args=(plan, n, f"{scratch}/store", unfinished)) for n in range(plan.size)]
        for rank in ranks:
            rank.start()
        for rank in ranks:
            rank.join()
    if any(rank.exitcode for rank in ranks):
        sys.exit(f"job {plan.seed} failed")
    unfinished.rename(folder)


if __name__ == "__main__":
    torch.optim.SGD(nn.Linear(1, 1).parameters())  # loads the compiler, as above
    for seed in sys.argv[2:]:
        record(Plan.of(int(seed)), Path(sys.argv[1], seed))
