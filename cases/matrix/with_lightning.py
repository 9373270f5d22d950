"""The job of train.py, as Lightning has it written."""

import atexit
import datetime
import gc

import pytorch_lightning as pl
import torch


class Model(pl.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(8, 1)

    def training_step(self, batch, index):
        return self.layer(torch.as_tensor(batch, device=self.device)).square().mean()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.01)

    def on_train_end(self):
        self.print(f"trained {self.global_step} steps on {self.trainer.world_size} ranks")
        atexit.register(end_group)


def end_group():
    """Lightning leaves gloo's threads running, and one that is late aborts the interpreter's exit."""
    gc.collect()
    torch.distributed.destroy_process_group()


class MeetingDDP(pl.strategies.DDPStrategy):
    def setup_distributed(self):
        self.prepare_join(self.local_rank)
        super().setup_distributed()


class SharedGpuAccelerator(pl.accelerators.CUDAAccelerator):
    """Puts every rank on GPU 0. Lightning's own accelerator refuses more ranks than GPUs."""

    @staticmethod
    def parse_devices(devices):
        return [0] * devices


def train(batches, options, devices, backend, prepare_join):
    strategy = MeetingDDP(
        start_method="spawn" if options.start == "ddp_spawn" else "popen",
        process_group_backend=backend,
        timeout=datetime.timedelta(seconds=options.timeout),
    )
    strategy.prepare_join = prepare_join
    quiet = {
        "logger": False,
        "enable_checkpointing": False,
        "enable_progress_bar": False,
        "enable_model_summary": False,
    }
    accelerator = SharedGpuAccelerator() if devices == [torch.device("cuda", 0)] * 2 else devices[0].type
    trainer = pl.Trainer(
        accelerator=accelerator, devices=2, strategy=strategy, max_steps=options.steps, max_epochs=1, **quiet
    )
    trainer.fit(Model(), batches)
