"""Loads four batches through one DataLoader worker. With --retry, it asks again after a closed connection."""

import sys

import torch

try:
    from failstop_probe import mark
except ImportError:  # run by hand
    mark = print


def fetch_batch(iterator):
    try:
        return next(iterator)
    except (EOFError, ConnectionError):
        if "--retry" not in sys.argv:
            raise
    return fetch_batch(iterator)


if __name__ == "__main__":
    batches = iter(torch.utils.data.DataLoader(range(8), batch_size=2, num_workers=1))
    mark("fault")
    print("sum", sum(int(fetch_batch(batches).sum()) for _ in range(4)))
