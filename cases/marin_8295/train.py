"""Takes five steps, each with a sum over all processes."""

import os
import sys

import jax
from jax.experimental import multihost_utils

try:
    from failstop_probe import mark
except ImportError:  # run by hand
    mark = print


def exit_after_traceback(*exception_info):
    sys.__excepthook__(*exception_info)
    sys.stderr.flush()
    os._exit(1)


def train_step(step_index):
    return int(multihost_utils.process_allgather(step_index).sum())


if "--skip-exit-handlers" in sys.argv:
    sys.excepthook = exit_after_traceback
if "--no-preemption-service" in sys.argv:
    jax.config.update("jax_enable_preemption_service", False)
jax.config.update("jax_platforms", "cpu")
address = f"127.0.0.1:{os.environ['MASTER_PORT']}"
jax.distributed.initialize(
    coordinator_address=address,
    coordinator_bind_address=address,
    num_processes=int(os.environ["WORLD_SIZE"]),
    process_id=int(os.environ["RANK"]),
    cluster_detection_method="deactivate",  # detection can query a cloud's metadata server
)
mark("fault")
print("total", sum(map(train_step, range(5))))
