"""Reads a cached sample through a worker. With --damage, the file was cut short."""

import os
import sys

import safetensors.torch
import torch

try:
    from failstop_probe import mark
except ImportError:  # run by hand
    mark = print


class Cached:
    def __len__(self):
        return 1

    def __getitem__(self, index):
        return safetensors.torch.load_file("sample.safetensors")["values"]


if __name__ == "__main__":
    safetensors.torch.save_file({"values": torch.ones(8)}, "sample.safetensors")
    if "--damage" in sys.argv:
        os.truncate("sample.safetensors", 16)
    mark("fault")
    print("sum", int(sum(batch.sum() for batch in torch.utils.data.DataLoader(Cached(), num_workers=1))))
