"""A small training job in the framework that its argument names."""

import os
import sys

import torch
import torch.distributed as dist
import train_events as events

SIZE, HOSTS = int(os.environ["LAB_SIZE"]), int(os.environ["LAB_HOSTS"])


def network() -> torch.nn.Module:
    return torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.ReLU(), torch.nn.Linear(16, 4))


def barrier() -> None:
    events.hangs_on_the_next_line()
    dist.barrier()


def loop(rank, model, optimizer, backward=torch.Tensor.backward, lone_collective=barrier) -> None:
    events.before_training()
    for step in range(1, events.STEPS + 1):
        optimizer.zero_grad()
        loss = model(torch.randn(4, 8)).square().mean()
        backward(loss)
        optimizer.step()
        events.after_step(rank, step, loss.item(), lone_collective)


def torchrun(rank: int = -1) -> None:
    dist.init_process_group("gloo", rank=rank, world_size=SIZE)
    model = torch.nn.parallel.DistributedDataParallel(network())
    loop(dist.get_rank(), model, torch.optim.SGD(model.parameters(), lr=0.1))
    dist.barrier()
    dist.destroy_process_group()


def spawn() -> None:
    torch.multiprocessing.spawn(torchrun, nprocs=SIZE)


def horovod() -> None:
    import horovod.torch as hvd

    def broadcast() -> None:
        events.hangs_on_the_next_line()
        hvd.broadcast(torch.zeros(1), 0, name="best_score")

    hvd.init()
    model = network()
    optimizer = hvd.DistributedOptimizer(torch.optim.SGD(model.parameters(), lr=0.1), model.named_parameters())
    hvd.broadcast_parameters(model.state_dict(), root_rank=0)
    loop(hvd.rank(), model, optimizer, lone_collective=broadcast)


def accelerate() -> None:
    from accelerate import Accelerator

    accelerator, model = Accelerator(cpu=True), network()
    model, optimizer = accelerator.prepare(model, torch.optim.SGD(model.parameters(), lr=0.1))
    loop(accelerator.process_index, model, optimizer, accelerator.backward)
    accelerator.wait_for_everyone()
    accelerator.end_training()


def lightning() -> None:
    from lightning import LightningModule, Trainer

    class Model(LightningModule):
        def __init__(self) -> None:
            super().__init__()
            self.network = network()

        def on_fit_start(self) -> None:
            events.before_training()

        def configure_optimizers(self) -> torch.optim.Optimizer:
            return torch.optim.SGD(self.parameters(), lr=0.1)

        def training_step(self, batch: torch.Tensor, index: int) -> torch.Tensor:
            return self.network(batch).square().mean()

        def on_train_batch_end(self, outputs: dict[str, torch.Tensor], batch: torch.Tensor, index: int) -> None:
            events.after_step(self.global_rank, index + 1, outputs["loss"].item(), barrier)

    plain = {"logger": False, "enable_checkpointing": False, "use_distributed_sampler": False}
    trainer = Trainer(accelerator="cpu", devices=SIZE // HOSTS, num_nodes=HOSTS, strategy="ddp", max_epochs=1, **plain)
    trainer.fit(Model(), torch.utils.data.DataLoader(torch.randn(events.STEPS, 8)))


if __name__ == "__main__":
    globals()[sys.argv[1]]()
