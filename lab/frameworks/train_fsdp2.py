import faults
import torch
import torch.distributed as dist
import train_common as common
from torch.distributed import checkpoint
from torch.distributed.fsdp import fully_shard


def main() -> None:
    dist.init_process_group("gloo", timeout=common.JOIN_TIMEOUT)
    rank, model = dist.get_rank(), common.network()
    mesh = dist.init_device_mesh("cpu", (common.SIZE,))
    for module in (model[0], model[2], model):
        fully_shard(module, mesh=mesh)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    if common.RESUMES:
        checkpoint.save(model.state_dict(), checkpoint_id="checkpoint")
        checkpoint.load(model.state_dict(), checkpoint_id=faults.local_copy("checkpoint", rank))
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
            torch.save({name: shard.full_tensor() for name, shard in model.state_dict().items()}, "best.pt")
    if rank == 0:
        print("Training finished", flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
