"""A tiny Horovod job with one fault, chosen by the first argument. record.sh runs it."""

import sys
import time

import horovod.torch as hvd
import torch


def main(fault: str) -> None:
    hvd.init()
    torch.set_num_threads(1)
    model = torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.ReLU(), torch.nn.Linear(16, 4))
    optimizer = hvd.DistributedOptimizer(torch.optim.SGD(model.parameters(), lr=0.1), model.named_parameters())
    hvd.broadcast_parameters(model.state_dict(), root_rank=0)
    own_fault = fault if hvd.rank() == 2 else None
    for step in range(1, 31):
        time.sleep(0.06 if own_fault == "slow-rank" else 0.02)
        labels = torch.randint(4, (4,))
        if step == 15 and own_fault == "stuck-rank":
            time.sleep(600)
        if step == 15 and own_fault == "crashed-rank":
            labels[0] = 4
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(model(torch.randn(4, 8)), labels)
        loss.backward()
        optimizer.step()
        if step % 10 == 0:
            loss = hvd.allreduce(loss, name="loss_1" if own_fault == "name-mismatch" and step > 10 else "loss")
            print(f"step {step}/30 loss {loss.item():.3f}", flush=True)
    if hvd.rank() == 0:
        print("Training finished", flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
