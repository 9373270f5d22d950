"""Resizes an image with four threads, and then again in forked workers."""

import argparse
import functools
import multiprocessing
import os
import sys
import time
from pathlib import Path

import cv2
import numpy

try:
    from failstop_probe import mark
except ImportError:  # run by hand
    mark = print


def resize():
    return cv2.resize(numpy.zeros((1500, 1500, 3), "uint8"), (2000, 2000)).shape


class Shapes:
    def __len__(self):
        return 4

    def __getitem__(self, index):
        return numpy.array(resize())


def start_worker(threads, worker_id=None):
    if threads is not None:
        cv2.setNumThreads(threads)


def warm_thread_pool():
    """Return when the pool's threads have done some work and gone to sleep, as between two epochs."""
    before = set(os.listdir("/proc/self/task"))
    cv2.setNumThreads(4)
    resize()
    pool = set(os.listdir("/proc/self/task")) - before
    if not pool:
        mark("missed", "OpenCV started no threads")
        sys.exit(1)
    while not all(") S " in Path("/proc/self/task", thread, "stat").read_text() for thread in pool):
        time.sleep(0.01)


def in_process(start):
    with multiprocessing.get_context("fork").Pool(1, start) as pool:
        return [pool.apply(resize)]


def in_paddle(start):
    loader = paddle.io.DataLoader(Shapes(), num_workers=2, worker_init_fn=start, timeout=3)
    return [tuple(batch.tolist()[0]) for batch in loader]


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("workers", choices=["process", "paddle"])
parser.add_argument("--worker-threads", type=int)
parser.add_argument("--cold-parent", action="store_true", help="the parent does not use OpenCV first")
options = parser.parse_args()
if options.workers == "paddle":
    import paddle
if not options.cold_parent:
    warm_thread_pool()

mark("fault")
run = in_paddle if options.workers == "paddle" else in_process
print("workers returned shapes", sorted(set(run(functools.partial(start_worker, options.worker_threads)))))
