"""Trains for two epochs with a checkpoint after each, and resumes from its work directory."""

import argparse
from pathlib import Path

import torch
from mmengine.model import BaseModel
from mmengine.runner import Runner

try:
    from failstop_probe import mark
except ImportError:  # run by hand
    mark = print


class Model(BaseModel):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(1))

    def forward(self, features, mode):
        return {"loss": (self.weight * features).square().mean()}


def find_previous_checkpoint(work_directory):
    """Return the checkpoint before the newest, which is complete since its successor has been started."""
    paths = sorted(work_directory.glob("epoch_*.pth"))
    return str(paths[-2]) if len(paths) > 1 else None


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("work_directory", type=Path)
parser.add_argument("--max-keep", type=int, default=-1, help="the number of checkpoints to keep")
parser.add_argument("--from-previous", action="store_true", help="do not read the file last_checkpoint")
options = parser.parse_args()
checkpoint_path = find_previous_checkpoint(options.work_directory) if options.from_previous else None
model = Model()
runner = Runner(
    model=model,
    work_dir=str(options.work_directory),
    train_dataloader=torch.utils.data.DataLoader([{"features": torch.ones(1)}]),
    optim_wrapper={"optimizer": {"type": "SGD", "lr": 0.25}},  # each epoch halves the weight
    train_cfg={"by_epoch": True, "max_epochs": 2},
    default_hooks={"checkpoint": {"type": "CheckpointHook", "interval": 1, "max_keep_ckpts": options.max_keep}},
    load_from=checkpoint_path,
    resume=bool(checkpoint_path) or not options.from_previous,
    log_level="ERROR",
)
mark("fault")
runner.train()
print("final weight", model.weight.item())
