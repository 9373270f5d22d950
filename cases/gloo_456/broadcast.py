"""Rank 0 broadcasts some ones. The arguments say how many each rank takes them to be."""

import sys

import torch
import torch.distributed as dist

try:
    from failstop_probe import mark
except ImportError:  # run by hand
    mark = print

dist.init_process_group("gloo")
rank = dist.get_rank()
values = torch.full([int(sys.argv[1 + rank])], 1 - rank)
dist.barrier()
mark("fault")
dist.broadcast(values, src=0)
print(f"rank {rank} has {values.sum()}")
dist.destroy_process_group()
