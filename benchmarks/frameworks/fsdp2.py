"""FSDP2 with torch.distributed.checkpoint. It saves asynchronously, and resumes from the last complete checkpoint."""

import sys
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from common import SAVE_INTERVAL, STEP_COUNT, build_batch, build_model, print_digest
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.fsdp import fully_shard


def collect_state(model, optimizer):
    return dict(zip(("model", "optimizer"), get_state_dict(model, optimizer), strict=True))


def train(output_directory, rank):
    model = fully_shard(build_model(), mesh=dist.init_device_mesh("cpu", (dist.get_world_size(),)))
    optimizer, save_group = torch.optim.Adam(model.parameters(), lr=0.01), dist.new_group()
    last_step = max((int(path.parent.name) for path in output_directory.glob("*/.metadata")), default=0)
    if last_step:
        state = collect_state(model, optimizer)
        dcp.load(state, checkpoint_id=output_directory / str(last_step))
        set_state_dict(model, optimizer, model_state_dict=state["model"], optim_state_dict=state["optimizer"])
    pending_save = None
    for step in range(last_step + 1, STEP_COUNT + 1):
        optimizer.zero_grad()
        model(build_batch(step, rank)).square().mean().backward()
        optimizer.step()
        if step % SAVE_INTERVAL == 0:
            if pending_save:
                pending_save.result()
            state, path = collect_state(model, optimizer), output_directory / str(step)
            pending_save = dcp.async_save(state, checkpoint_id=path, process_group=save_group)
    if pending_save:
        pending_save.result()
    print_digest([parameter.full_tensor() for parameter in model.parameters()], rank)


dist.init_process_group("gloo")
train(Path(sys.argv[1]), dist.get_rank())
dist.barrier()
dist.destroy_process_group()
