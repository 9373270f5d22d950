"""Each rank decides on early stopping from its own loss, so rank 1 returns while rank 0 continues."""

import torch
import torch.distributed as dist


def train_model(rank):
    for step in range(10):
        dist.all_reduce(torch.ones(4))
        if 1 / (1 + step * rank) < 0.3:
            return


dist.init_process_group("gloo")
train_model(dist.get_rank())
dist.destroy_process_group()
