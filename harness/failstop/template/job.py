"""Squares four numbers in two workers."""

import concurrent.futures
import multiprocessing
import sys

try:
    from failstop_probe import mark
except ImportError:  # run by hand
    mark = print


def work(number):
    return number * number


if __name__ == "__main__":
    make = multiprocessing.Pool if sys.argv[1] == "pool" else concurrent.futures.ProcessPoolExecutor
    with make(2) as pool:
        mark("fault")  # starts the clock, unless the case injects a fault
        print("sum", sum(pool.map(work, range(4))))
