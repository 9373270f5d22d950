"""Sends a worker eight tasks, each larger than a pipe."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

try:
    from failstop_probe import mark
except ImportError:  # run by hand
    mark = print


def crunch(block):
    return len(block)


if __name__ == "__main__":
    submitted = multiprocessing.Event()
    with ProcessPoolExecutor(1, initializer=submitted.wait) as pool:
        mark("fault")
        sizes = pool.map(crunch, [bytes(1 << 20)] * 8)
        submitted.set()
        print("crunched", sum(sizes) >> 20, "MiB")
