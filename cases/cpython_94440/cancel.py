"""Uses five pools in turn. With --cancel, it cancels each one's last task, as a job that stops early does."""

import sys
from concurrent.futures import ProcessPoolExecutor

try:
    from failstop_probe import mark
except ImportError:  # run by hand
    mark = print

if __name__ == "__main__":
    pools = [ProcessPoolExecutor(1) for _ in range(5)]
    mark("fault")
    for pool in pools:
        pool.submit(abs, -1).result()
        last = pool.submit(abs, -2)
        if "--cancel" in sys.argv:
            last.cancel()
        pool.shutdown()
    print("shut down", len(pools), "pools")
