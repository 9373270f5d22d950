"""Rank 0 saves in a thread, which enters a barrier that rank 1 never enters. The next save waits for that thread."""

import threading

import torch
import torch.distributed as dist


def save_checkpoint():
    torch.save(torch.ones(4), "checkpoint.pt")
    dist.barrier(checkpoint_group)


dist.init_process_group("gloo")
checkpoint_group = dist.new_group()
writer = None
for step in range(6):
    dist.all_reduce(torch.ones(4))
    print(f"step {step}", flush=True)
    if dist.get_rank() == 0 and step % 2:
        if writer:
            writer.join()
        writer = threading.Thread(target=save_checkpoint, name="checkpoint-writer")
        writer.start()
