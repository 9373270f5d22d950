"""Gives six tasks to a pool whose one worker retires after the given number of them."""

import sys
from concurrent.futures import ProcessPoolExecutor

try:
    from failstop_probe import mark
except ImportError:  # run by hand
    mark = print

if __name__ == "__main__":
    with ProcessPoolExecutor(1, max_tasks_per_child=int(sys.argv[1])) as pool:
        mark("fault")
        print("sum", sum(pool.map(abs, range(6))))
