"""Of four ranks, rank 2 has a shorter checkpoint interval, and enters a barrier while the others reduce."""

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
checkpoint_interval = [100, 100, 3, 100][dist.get_rank()]
for step in range(1, 6):
    dist.all_reduce(torch.ones(64))
    print(f"step {step}", flush=True)
    if step % checkpoint_interval == 0:
        dist.barrier()
