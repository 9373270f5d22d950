"""Takes four steps with DDP, or with --uneven three on rank 1. Then the ranks meet, as for a checkpoint."""

import os
import sys

import torch
import torch._dynamo  # DDP would import it later, when it would hold on to the group
import torch.distributed as dist

try:
    from failstop_probe import mark
except ImportError:  # run by hand
    mark = print

kind, rank = os.environ.get("FAILSTOP_DEVICE", "cpu"), int(os.environ["RANK"])
device = "cpu" if kind == "cpu" else f"{kind}:{rank % getattr(torch, kind).device_count()}"
dist.init_process_group(os.environ.get("FAILSTOP_BACKEND", "gloo"))
checkpoint_group = dist.new_group(backend="gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 1, device=device))
batches = torch.randn(3 if rank and "--uneven" in sys.argv else 4, 2, 4, device=device)
mark("fault")
with model.join(enable="--join" in sys.argv):
    for batch in batches:
        model(batch).sum().backward()
dist.barrier(checkpoint_group)
print(f"rank {rank} took {len(batches)} steps\n", end="")
del model, checkpoint_group  # or gloo's threads would run into the interpreter's exit
dist.destroy_process_group()
