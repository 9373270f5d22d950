"""Only rank 0 validates, and it takes longer than the timeout of the group."""

import datetime
import time

import torch
import torch.distributed as dist


def validate_model():
    for _ in range(50):
        time.sleep(0.1)


dist.init_process_group("gloo")
group = dist.new_group(timeout=datetime.timedelta(seconds=3))
for step in range(6):
    dist.all_reduce(torch.ones(4), group=group)
    if step == 2 and dist.get_rank() == 0:
        validate_model()
