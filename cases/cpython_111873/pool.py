"""Squares four numbers in a worker."""

import multiprocessing
import os
import sys
import threading
from concurrent.futures import ProcessPoolExecutor

try:
    from failstop_probe import mark
except ImportError:  # run by hand
    mark = print


def work(number):
    return number * number


def follow_parent():
    def wait():
        multiprocessing.parent_process().join()
        os._exit(1)

    threading.Thread(target=wait, daemon=True).start()


start = follow_parent if "--follow-parent" in sys.argv else None
with ProcessPoolExecutor(1, multiprocessing.get_context("fork"), start) as pool:
    mark("fault")
    print("sum", sum(pool.map(work, range(4))))
