"""Makes a process group: where the launcher says, or with --own-port on the port in OWN_PORT."""

import os
import sys

import torch.distributed as dist

try:
    from failstop_probe import mark
except ImportError:  # run by hand
    mark = print

place = f"tcp://127.0.0.1:{os.environ['OWN_PORT']}" if "--own-port" in sys.argv else "env://"
mark("fault")
dist.init_process_group("gloo", place, rank=int(os.environ["RANK"]), world_size=int(os.environ["WORLD_SIZE"]))
print("met as a group of", dist.get_world_size())
dist.destroy_process_group()
