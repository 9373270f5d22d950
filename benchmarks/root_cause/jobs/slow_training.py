"""Two ranks train correctly and equally slowly, and print only after each long epoch."""

import time

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
for step in range(10_000):
    time.sleep(0.02)
    dist.all_reduce(torch.ones(1 << 16))
    if step % 5000 == 0:
        print(f"step {step}", flush=True)
