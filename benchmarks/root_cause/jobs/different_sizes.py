"""Each rank counts the classes that it has seen, so the histograms that they reduce differ in size."""

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
for step in range(3):
    dist.all_reduce(torch.ones(4))
    print(f"step {step}", flush=True)
labels = torch.tensor([[0, 1, 3], [2, 40, 99]][dist.get_rank()])
dist.all_reduce(torch.bincount(labels))
dist.barrier()
