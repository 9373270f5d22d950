"""Plain DDP. Rank 0 saves to a temporary file, and renames it."""

import os
import sys
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.nn  # DDP would import it after the join, and it would then keep the group alive
from common import SAVE_INTERVAL, STEP_COUNT, build_batch, build_model, print_digest


def train(checkpoint_path, rank):
    model = torch.nn.parallel.DistributedDataParallel(build_model())
    optimizer, first_step = torch.optim.Adam(model.parameters(), lr=0.01), 1
    if checkpoint_path.exists():
        checkpoint = torch.load(checkpoint_path)
        model.load_state_dict(checkpoint["model"])
        optimizer.load_state_dict(checkpoint["optimizer"])
        first_step = checkpoint["step"] + 1
    for step in range(first_step, STEP_COUNT + 1):
        optimizer.zero_grad()
        model(build_batch(step, rank)).square().mean().backward()
        optimizer.step()
        if rank == 0 and step % SAVE_INTERVAL == 0:
            checkpoint = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "step": step}
            torch.save(checkpoint, checkpoint_path.with_suffix(".tmp"))
            os.replace(checkpoint_path.with_suffix(".tmp"), checkpoint_path)
    print_digest(model.parameters(), rank)


dist.init_process_group("gloo")
train(Path(sys.argv[1], "checkpoint.pt"), dist.get_rank())
dist.destroy_process_group()
