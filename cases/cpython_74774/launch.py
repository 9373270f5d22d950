"""Runs a worker through the fork server, and passes on its exit code."""

import multiprocessing
import sys

try:
    from failstop_probe import mark
except ImportError:  # run by hand
    mark = print


def train():
    print("sum", sum(range(10)))


if __name__ == "__main__":
    worker = multiprocessing.get_context("forkserver").Process(target=train)
    mark("fault")
    worker.start()
    worker.join()
    if worker.exitcode:
        sys.exit(f"the worker ended with exit code {worker.exitcode}")
