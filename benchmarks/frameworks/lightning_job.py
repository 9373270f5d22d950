"""Lightning with its ModelCheckpoint. It resumes from last.ckpt if that exists."""

import sys
from pathlib import Path

import pytorch_lightning as pl
import torch
from common import SAVE_INTERVAL, STEP_COUNT, build_batch, build_model, print_digest


class Module(pl.LightningModule):
    def __init__(self):
        super().__init__()
        self.model = build_model()

    def training_step(self, batch):
        return self.model(batch).square().mean()

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=0.01)


module, last_path = Module(), Path(sys.argv[1], "last.ckpt")
samples = torch.cat([build_batch(step, rank) for step in range(SAVE_INTERVAL) for rank in range(2)])
trainer = pl.Trainer(
    accelerator="cpu",
    devices=2,
    strategy="ddp",
    max_epochs=STEP_COUNT // SAVE_INTERVAL,
    callbacks=[pl.callbacks.ModelCheckpoint(sys.argv[1], save_last=True)],
    logger=False,
    enable_progress_bar=False,
)
trainer.fit(
    module, torch.utils.data.DataLoader(samples, batch_size=4), ckpt_path=last_path if last_path.exists() else None
)
print_digest(module.parameters(), trainer.global_rank)
