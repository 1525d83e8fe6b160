import faults
import torch
import train_common as common
from accelerate import Accelerator, InitProcessGroupKwargs


def main() -> None:
    accelerator = Accelerator(cpu=True, kwargs_handlers=[InitProcessGroupKwargs("gloo", timeout=common.JOIN_TIMEOUT)])
    rank, model = accelerator.process_index, common.network()
    model, optimizer = accelerator.prepare(model, torch.optim.SGD(model.parameters(), lr=0.1))
    if common.RESUMES:
        accelerator.save_state("checkpoint")
        accelerator.wait_for_everyone()
        accelerator.load_state(faults.local_copy("checkpoint", rank), map_location="cpu")
    for step, batch in enumerate(common.loader(rank), 1):
        optimizer.zero_grad()
        loss = model(batch).square().mean()
        if not faults.is_due("skipped-backward", rank, step):
            accelerator.backward(loss)
            optimizer.step()
        common.end_step(rank, step, accelerator.reduce(loss.detach(), "mean").item())
        if faults.is_due("main-only-collective", rank, step):
            accelerator.gather(batch)
    accelerator.print("Training finished")
    accelerator.end_training()


if __name__ == "__main__":
    main()
