"""Sums a number over two ranks. After a restart, rank 1 comes later than rank 0, as a replaced node does."""

import datetime
import os
import time
from pathlib import Path

import torch
import torch.distributed as dist

try:
    from failstop_probe import mark
except ImportError:  # run by hand
    mark = print

RANK, ATTEMPT = int(os.environ["RANK"]), int(os.environ["TORCHELASTIC_RESTART_COUNT"])


def first_attempt():
    mark("fault")


if ATTEMPT and RANK == 0:
    Path("rank 0 is back").touch()
elif ATTEMPT:
    while not Path("rank 0 is back").exists():
        time.sleep(0.01)
    time.sleep(0.5)  # the lateness itself; a shorter one only makes the bug rarer
dist.init_process_group("gloo", timeout=datetime.timedelta(seconds=5 if ATTEMPT else 60))
dist.barrier()
if not ATTEMPT:
    first_attempt()
total = torch.ones(1, dtype=torch.int64)
dist.all_reduce(total)
if RANK == 0:
    print("attempt", ATTEMPT, "summed", total.item())
dist.destroy_process_group()
