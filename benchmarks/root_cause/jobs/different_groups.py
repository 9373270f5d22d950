"""Rank 0 reduces a metric in the group for metrics, and rank 1 in the default group."""

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
metrics_group = dist.new_group([0, 1])
for step in range(3):
    dist.all_reduce(torch.ones(4))
    print(f"step {step}", flush=True)
dist.all_reduce(torch.rand(1), group=metrics_group if dist.get_rank() == 0 else None)
