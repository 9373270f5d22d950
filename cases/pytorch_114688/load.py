"""A spawned rank loads a checkpoint. The wrong one has 10,000 strange keys, and torch's error lists them all."""

import sys

import torch

try:
    from failstop_probe import mark
except ImportError:  # run by hand
    mark = print


def load(rank, wrong):
    model = torch.nn.Linear(1, 1)
    checkpoint = {f"encoder.layer.{number}.weight": 0 for number in range(10000)} if wrong else model.state_dict()
    mark("fault")
    model.load_state_dict(checkpoint)
    print("loaded", len(checkpoint), "tensors")


if __name__ == "__main__":
    torch.multiprocessing.spawn(load, ("--wrong-checkpoint" in sys.argv,))
