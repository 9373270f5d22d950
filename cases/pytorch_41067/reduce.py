"""Sums a number over the ranks."""

import torch
import torch.distributed as dist

try:
    from failstop_probe import mark
except ImportError:  # run by hand
    mark = print

dist.init_process_group("gloo")
mark("fault")
total = torch.ones(1, dtype=torch.int64)
dist.all_reduce(total)
if dist.get_rank() == 0:
    print("sum", total.item())
dist.destroy_process_group()
