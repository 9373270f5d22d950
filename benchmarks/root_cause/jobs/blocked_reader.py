"""Rank 1 opens a named pipe that has no writer, and rank 0 reaches the timeout of the group."""

import datetime
import os
from pathlib import Path

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
group = dist.new_group(timeout=datetime.timedelta(seconds=3))
for step in range(6):
    if step == 2 and dist.get_rank() == 1:
        os.mkfifo("decompressed")
        Path("decompressed").read_bytes()
    dist.all_reduce(torch.ones(4), group=group)
