"""MMEngine's Runner with resume=True. It keeps the newest checkpoint."""

import sys

import torch
from common import SAVE_INTERVAL, STEP_COUNT, build_batch, build_model, print_digest
from mmengine.model import BaseModel
from mmengine.runner import Runner


class Regressor(BaseModel):
    def __init__(self):
        super().__init__()
        self.model = build_model()

    def forward(self, features, mode):
        return {"loss": self.model(features).square().mean()}


regressor = Regressor()
samples = [{"features": row} for step in range(SAVE_INTERVAL) for row in build_batch(step, rank=0)]
Runner(
    model=regressor,
    work_dir=sys.argv[1],
    train_dataloader=torch.utils.data.DataLoader(samples, batch_size=4),
    optim_wrapper={"optimizer": {"type": "Adam", "lr": 0.01}},
    train_cfg={"by_epoch": True, "max_epochs": STEP_COUNT // SAVE_INTERVAL},
    default_hooks={"checkpoint": {"type": "CheckpointHook", "interval": 1, "max_keep_ckpts": 1}},
    resume=True,
).train()
print_digest(regressor.parameters(), rank=0)
