"""Hands a batch to a worker process. With --with-lock, one of its items is a lock."""

import sys
import threading
from concurrent.futures import ProcessPoolExecutor

try:
    from failstop_probe import mark
except ImportError:  # run by hand
    mark = print

if __name__ == "__main__":
    batch = [1, threading.Lock() if "--with-lock" in sys.argv else 2]
    with ProcessPoolExecutor(1) as pool:
        mark("fault")
        print("the batch has", pool.submit(len, batch).result(), "items")
