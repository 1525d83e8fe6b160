from pathlib import Path

import faults
import torch
import torch.distributed as dist
import train_common as common


def train(rank: int) -> None:
    dist.init_process_group("gloo", rank=rank, world_size=common.SIZE, timeout=common.JOIN_TIMEOUT)
    model = torch.nn.parallel.DistributedDataParallel(common.network())
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    if common.RESUMES:
        model.module.load_state_dict(torch.load(faults.local_copy("checkpoint", rank) / "model.pt"))
    for step, batch in enumerate(common.loader(rank), 1):
        optimizer.zero_grad()
        loss = model(batch).square().mean()
        if not faults.is_due("skipped-backward", rank, step):
            loss.backward()
            optimizer.step()
        total = loss.detach().clone()
        dist.all_reduce(total)
        common.end_step(rank, step, total.item() / common.SIZE)
        if faults.is_due("main-only-collective", rank, step):
            torch.save(model.module.state_dict(), "best.pt")
            dist.barrier()
    if rank == 0:
        print("Training finished", flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    Path("checkpoint").mkdir()
    torch.save(common.network().state_dict(), "checkpoint/model.pt")
    torch.multiprocessing.spawn(train, nprocs=common.PER_HOST)
