"""Saves one tensor in the directory that the first argument names."""

import sys
from pathlib import Path

import torch

try:
    from failstop_probe import mark
except ImportError:  # run by hand
    mark = print

path, weights = Path(sys.argv[1], "weights.pt"), torch.ones(100_000)
mark("fault")
if "--file-object" in sys.argv:
    with path.open("wb") as file:
        torch.save(weights, file)
else:
    torch.save(weights, path)
print(f"saved {len(torch.load(path))} weights")
