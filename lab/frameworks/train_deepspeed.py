import deepspeed
import faults
import torch
import torch.distributed as dist
import train_common as common

CONFIG = {"train_micro_batch_size_per_gpu": 4, "zero_optimization": {"stage": 1, "reduce_bucket_size": 1000}}


def main() -> None:
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # it would be compiled, and has no timeout
    deepspeed.init_distributed("gloo", auto_mpi_discovery=False, timeout=common.JOIN_TIMEOUT)
    rank, model = dist.get_rank(), common.network()
    engine, *_ = deepspeed.initialize(model=model, optimizer=torch.optim.AdamW(model.parameters()), config=CONFIG)
    if common.RESUMES:
        engine.save_checkpoint("checkpoint")
        engine.load_checkpoint(str(faults.local_copy("checkpoint", rank)))
    for step, batch in enumerate(common.loader(rank), 1):
        loss = engine(batch).square().mean()
        if not faults.is_due("skipped-backward", rank, step):
            engine.backward(loss)
            engine.step()
        total = loss.detach().clone()
        dist.all_reduce(total)
        common.end_step(rank, step, total.item() / common.SIZE)
        if faults.is_due("main-only-collective", rank, step):
            engine.save_checkpoint("best")
    if rank == 0:
        print("Training finished", flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
