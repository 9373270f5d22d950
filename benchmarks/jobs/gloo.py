"""One sum over two ranks."""

import os

import torch
import torch.distributed as dist


def work(rank, **rendezvous):
    dist.init_process_group("gloo", rank=rank, world_size=2, **rendezvous)
    total = torch.ones(1)
    dist.all_reduce(total)
    assert total.item() == 2
    dist.destroy_process_group()


if __name__ == "__main__":
    work(int(os.environ["RANK"]))
