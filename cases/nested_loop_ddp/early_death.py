"""Lightning starts a second rank, which fails to open a file before it has joined the process group."""

import gc
import os
import sys

import pytorch_lightning as pl
import torch

try:
    from failstop_probe import mark
except ImportError:  # run by hand
    mark = print


class Model(pl.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(2, 1)

    def training_step(self, batch, index):
        return self.layer(batch).abs().mean()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


model = Model()
model.configure_optimizers()  # the first optimizer imports much of torch; do that before the clock starts
if os.environ.get("LOCAL_RANK") == "1":
    mark("fault")
    if "--fail" in sys.argv:
        torch.load("only-on-the-first-node.pt")

quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
ddp = pl.strategies.DDPStrategy(process_group_backend=os.environ.get("FAILSTOP_BACKEND", "gloo"))
trainer = pl.Trainer(
    accelerator=os.environ.get("FAILSTOP_DEVICE", "cpu"), devices=2, strategy=ddp, max_epochs=1, **quiet
)
trainer.fit(model, torch.utils.data.DataLoader(torch.randn(8, 2)))
if trainer.is_global_zero:
    print(f"trained {trainer.global_step} steps")

# Lightning leaves gloo's threads running, and one that is late aborts the interpreter's exit.
del trainer, ddp, model
gc.collect()
if torch.distributed.is_initialized():
    torch.distributed.destroy_process_group()
