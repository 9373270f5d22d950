"""Each rank does a sum."""

import os

try:
    from failstop_probe import mark
except ImportError:  # run by hand
    mark = print


def train():
    return sum(range(10))


mark("fault")
print(f"rank {os.environ['RANK']}: {train()}\n", end="")
