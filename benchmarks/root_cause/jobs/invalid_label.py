"""Trains a classifier with DDP. A label in the shard of rank 1 is out of range, and that rank's cleanup is slow."""

import time

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
rank = dist.get_rank()
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 3))
try:
    for step, label in enumerate([[0, 1, 2, 1], [2, 0, 3, 1]][rank]):
        torch.nn.functional.cross_entropy(model(torch.randn(1, 4)), torch.tensor([label])).backward()
        print(f"step {step}", flush=True)
finally:
    del model
    dist.destroy_process_group()
    time.sleep(rank)  # flushes the metrics
