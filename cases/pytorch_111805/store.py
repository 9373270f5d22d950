"""Rank 0 opens a store for the given number of ranks."""

import datetime
import os
import sys

import torch.distributed as dist

try:
    from failstop_probe import mark
except ImportError:  # run by hand
    mark = print

ranks = int(sys.argv[1])
mark("fault")
store = dist.TCPStore("127.0.0.1", int(os.environ["MASTER_PORT"]), ranks, True, datetime.timedelta(seconds=2))
print("all", ranks, "have met")
