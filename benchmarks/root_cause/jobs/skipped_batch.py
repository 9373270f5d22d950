"""Rank 1 skips the reduction of a batch whose loss is not finite, and so reaches the final barrier early."""

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
losses = torch.tensor([[0.9, 0.7, 0.6, 0.5], [0.8, float("nan"), 0.6, 0.4]][dist.get_rank()])
for step, loss in enumerate(losses):
    if loss.isfinite():
        dist.all_reduce(loss)
        print(f"step {step}", flush=True)
dist.barrier()
