"""Rank 1 logs a cache miss and continues. Later, rank 0 reads a metric that does not exist."""

import logging
from pathlib import Path

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
rank = dist.get_rank()
if rank == 1:
    try:
        Path("vocabulary.cache").read_text()
    except OSError:
        logging.exception("rebuilding the vocabulary")
for step in range(6):
    metrics = {"loss": torch.rand(1)}
    dist.all_reduce(metrics["loss"])
    if rank == 0 and step == 3:
        print("validation loss", metrics["val_loss"])
