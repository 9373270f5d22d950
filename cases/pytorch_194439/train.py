"""Takes ten steps in a spawned rank."""

import torch

try:
    from failstop_probe import mark
except ImportError:  # run by hand
    mark = print


def take_step():
    return int(torch.ones(1))


def train(rank):
    mark("fault")
    print("took", sum(take_step() for _ in range(10)), "steps")


if __name__ == "__main__":
    torch.multiprocessing.spawn(train)
    print("spawn", "returned")
