import faults
import horovod.torch as hvd
import torch


def main() -> None:
    hvd.init()
    rank = hvd.rank()
    model = torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.ReLU(), torch.nn.Linear(16, 4))
    optimizer = hvd.DistributedOptimizer(torch.optim.SGD(model.parameters(), lr=0.1), model.named_parameters())
    hvd.broadcast_parameters(model.state_dict(), root_rank=0)
    for step in range(1, faults.STEPS + 1):
        faults.load_batch(rank, step)
        if faults.is_due("fewer-batches", rank, step):
            return
        if faults.is_due("extra-collective", rank, step):
            hvd.broadcast(torch.zeros(1), 0, name="best_score")
        optimizer.zero_grad()
        loss = model(torch.randn(4, 8)).square().mean()
        loss.backward()
        optimizer.step()
        metric = loss.detach().repeat(3 if faults.is_due("other-shape", rank, step) else 2)
        metric = hvd.allreduce(metric, name="metric_1" if faults.is_due("other-name", rank, step) else "metric")
        faults.report(rank, step, metric[0].item())
    if rank == 0:
        print("Training finished", flush=True)


if __name__ == "__main__":
    main()
