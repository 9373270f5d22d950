"""Spawns three ranks, and has written the data shards of only two."""

import os
from pathlib import Path

import torch
import torch.distributed as dist


def train_rank(rank):
    print(f"rank {rank}: pid {os.getpid()}", flush=True)
    dist.init_process_group("gloo", init_method=Path("store").absolute().as_uri(), rank=rank, world_size=3)
    dist.barrier()
    dist.all_reduce(torch.load(f"shard-{rank}.pt"))


if __name__ == "__main__":
    for index in range(2):
        torch.save(torch.ones(4), f"shard-{index}.pt")
    torch.multiprocessing.spawn(train_rank, nprocs=3)
