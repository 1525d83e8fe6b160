from pathlib import Path

import faults
import lightning
import torch
import train_common as common
from lightning.pytorch.strategies import DDPStrategy


class Model(lightning.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.network = common.network()

    def on_fit_start(self) -> None:
        if common.RESUMES:
            self.trainer.save_checkpoint("checkpoint/last.ckpt", weights_only=True)
            path = Path(faults.local_copy("checkpoint", self.global_rank), "last.ckpt")
            self.load_state_dict(Model.load_from_checkpoint(path).state_dict())

    def train_dataloader(self) -> torch.utils.data.DataLoader:
        return common.loader(self.global_rank)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.SGD(self.parameters(), lr=0.1)

    def training_step(self, batch: torch.Tensor, index: int) -> torch.Tensor | None:
        loss = self.network(batch).square().mean()
        self.log("loss", loss, prog_bar=True, sync_dist=True)
        return None if faults.is_due("skipped-backward", self.global_rank, index + 1) else loss

    def on_train_batch_end(self, outputs: dict[str, torch.Tensor], batch: torch.Tensor, index: int) -> None:
        common.end_step(self.global_rank, index + 1, outputs["loss"].item())
        if faults.is_due("main-only-collective", self.global_rank, index + 1):
            self.trainer.save_checkpoint("best.ckpt")


def main() -> None:
    trainer = lightning.Trainer(
        accelerator="cpu",
        devices=common.PER_HOST,
        num_nodes=common.SIZE // common.PER_HOST,
        strategy=DDPStrategy(timeout=common.JOIN_TIMEOUT),
        max_epochs=1,
        logger=False,
        enable_checkpointing=False,
        use_distributed_sampler=False,
    )
    trainer.fit(Model())


if __name__ == "__main__":
    main()
