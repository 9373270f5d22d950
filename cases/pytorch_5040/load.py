"""Loads one batch through a worker. With --tidy, it removes the file that torch could not fill."""

import os
import re
import sys

import torch

try:
    from failstop_probe import mark
except ImportError:  # run by hand
    mark = print


class Samples:
    def __len__(self):
        return 1

    def __getitem__(self, index):
        return torch.ones(1 << 20)


if __name__ == "__main__":
    collate = torch.stack if "--own-collate" in sys.argv else None
    loader = torch.utils.data.DataLoader(Samples(), num_workers=1, collate_fn=collate)
    mark("fault")
    try:
        print("loaded", sum(4 * batch.numel() for batch in loader) >> 20, "MiB")
    except RuntimeError as error:
        if "--tidy" in sys.argv:
            os.unlink("/dev/shm/" + re.search(r"torch_\d+_\w+", str(error))[0])
        raise
