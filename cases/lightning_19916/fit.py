"""Fits a model for eight steps, in one process."""

import signal
import sys

import pytorch_lightning as pl
import torch
from pytorch_lightning.demos.boring_classes import BoringModel

try:
    from failstop_probe import mark
except ImportError:  # run by hand
    mark = print

trainer = pl.Trainer(accelerator="cpu", max_steps=8, barebones=True)
mark("fault")
try:
    trainer.fit(BoringModel(), torch.utils.data.DataLoader(torch.randn(8, 32)))
except SystemExit:
    if trainer.received_sigterm and "--set-status" in sys.argv:
        sys.exit(128 + signal.SIGTERM)
    raise
print("fitted for", trainer.global_step, "steps")
