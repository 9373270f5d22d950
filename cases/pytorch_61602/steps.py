"""Takes the given number of slow steps."""

import sys
import time

try:
    from failstop_probe import mark
except ImportError:  # run by hand
    mark = print


def step():
    time.sleep(0.1)
    return 1


mark("fault")
print(f"took {sum(step() for _ in range(int(sys.argv[1])))} steps\n", end="")
