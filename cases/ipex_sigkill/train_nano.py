"""Trains with BigDL-Nano's own launcher, as the report does. Rank 0 is killed in the fourth epoch."""

import os
import signal

import pytorch_lightning as pl
import torch
from bigdl.nano.pytorch.trainer import Trainer

try:
    from failstop_probe import mark
except ImportError:  # run by hand
    mark = print


class Model(pl.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(4, 1)

    def training_step(self, batch, index):
        if self.current_epoch == 3:
            torch.distributed.barrier()
            if self.global_rank == 0:
                mark("fault")
                os.kill(os.getpid(), signal.SIGKILL)
            signal.pause()  # a peer that failed on the closed socket would race with rank 0 for the blame
        return self.layer(batch).square().mean()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.01)


if __name__ == "__main__":
    trainer = Trainer(
        num_processes=2,
        cpu_for_each_process=[[0], [0]],  # Nano's own choice needs cgroup v1 and a core for each process
        max_epochs=5,
        logger=False,
        checkpoint_callback=False,
        progress_bar_refresh_rate=0,
        weights_summary=None,
    )
    trainer.fit(Model(), torch.utils.data.DataLoader(torch.randn(12, 4), batch_size=2))
