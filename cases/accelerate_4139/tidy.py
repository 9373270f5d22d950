"""Sums a number over two ranks. One that fails leaves its group, and then uploads its logs for a long time."""

import signal
import sys
import traceback

import torch
import torch.distributed as dist
from torch.distributed.elastic.multiprocessing.errors import record

try:
    from failstop_probe import mark
except ImportError:  # run by hand
    mark = print


def train():
    total = torch.ones(1, dtype=torch.int64)
    dist.all_reduce(total)
    return total.item()


@record
def main():
    dist.init_process_group("gloo")
    rank = dist.get_rank()
    dist.barrier()
    mark("fault")
    try:
        print(f"sum {train()}\n", end="")
    except RuntimeError:
        if "--report-first" in sys.argv:
            traceback.print_exc()
        dist.destroy_process_group()
        if rank == 1:
            signal.pause()  # stands for the upload
        raise
    dist.destroy_process_group()


main()
