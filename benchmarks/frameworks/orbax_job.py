"""JAX's distributed runtime with Orbax's CheckpointManager. It resumes from the latest step."""

import os
import sys

import jax
import jax.numpy as jnp
import orbax.checkpoint as ocp

STEP_COUNT, SAVE_INTERVAL = 6, 2


@jax.jit
def train_step(weights, step):
    features = jax.random.normal(jax.random.key(step), (4, 8))
    return weights - 0.01 * jax.grad(lambda values: jnp.square(features @ values).mean())(weights)


jax.config.update("jax_platforms", "cpu")
coordinator = f"{os.environ['MASTER_ADDR']}:{os.environ['MASTER_PORT']}"
jax.distributed.initialize(
    coordinator,
    int(os.environ["WORLD_SIZE"]),
    int(os.environ["RANK"]),
    cluster_detection_method="deactivate",  # detection would query the metadata servers of clouds
    coordinator_bind_address=coordinator,
)
mesh = jax.sharding.Mesh(jax.devices(), ("model",))
weights = jnp.ones(8, device=jax.NamedSharding(mesh, jax.P("model")))
options = ocp.CheckpointManagerOptions(save_interval_steps=SAVE_INTERVAL, max_to_keep=1)
with ocp.CheckpointManager(sys.argv[1], options=options) as manager:
    last_step = manager.latest_step() or 0
    if last_step:
        weights = manager.restore(last_step, args=ocp.args.StandardRestore({"weights": weights}))["weights"]
    for step in range(last_step + 1, STEP_COUNT + 1):
        weights = train_step(weights, step)
        print(f"step {step}", flush=True)
        manager.save(step, args=ocp.args.StandardSave({"weights": weights}))
checksum = float(weights.sum())
if jax.process_index() == 0:
    print(f"digest {checksum}")
