"""After an epoch, rank 0 broadcasts the decision to stop while rank 1 reduces a metric."""

import torch
import torch.distributed as dist


def finish_epoch(rank):
    if rank == 0:
        dist.broadcast(torch.zeros(1), src=1)
    else:
        dist.all_reduce(torch.rand(1))


dist.init_process_group("gloo")
for step in range(3):
    dist.all_reduce(torch.ones(4))
    print(f"step {step}", flush=True)
finish_epoch(dist.get_rank())
