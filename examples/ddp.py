"""A small DDP job with two common mistakes: a cleanup that needs every rank, and a checkpoint that it overwrites."""

import argparse
import os

import torch
import torch.distributed as dist

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("directory", nargs="?", help="save a checkpoint there, and resume from it")
parser.add_argument("--fixed", action="store_true", help="without the mistakes")
options = parser.parse_args()
checkpoint_path = options.directory and os.path.join(options.directory, "checkpoint.pt")

torch.manual_seed(0)
model = torch.nn.Linear(8, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
dist.init_process_group("gloo")
checkpoint_group = dist.new_group(backend="gloo")
model = torch.nn.parallel.DistributedDataParallel(model)


def load_checkpoint():
    """Return the last step that was saved."""
    if not (checkpoint_path and os.path.exists(checkpoint_path)):
        return 0
    checkpoint = torch.load(checkpoint_path)
    model.load_state_dict(checkpoint["model"])
    return checkpoint["step"]


def save_checkpoint(step):
    checkpoint = {"model": model.state_dict(), "step": step}
    if options.fixed:
        torch.save(checkpoint, checkpoint_path + ".tmp")
        os.replace(checkpoint_path + ".tmp", checkpoint_path)
    else:
        torch.save(checkpoint, checkpoint_path)  # a crash in here leaves a part of the file


def train():
    for step in range(load_checkpoint() + 1, 11):
        torch.manual_seed(2 * step + dist.get_rank())
        optimizer.zero_grad()
        model(torch.randn(4, 8)).square().mean().backward()
        optimizer.step()
        if checkpoint_path and step % 5 == 0 and dist.get_rank() == 0:
            save_checkpoint(step)
    if dist.get_rank() == 0:
        print(f"final weight {model.module.weight.sum().item():.6f}")


if options.fixed:
    train()
    dist.barrier(checkpoint_group)
else:
    try:
        train()
    finally:
        dist.barrier(checkpoint_group)  # the rank that raised waits here, and its peer waits for gradients
model = checkpoint_group = None  # or gloo's threads run on into the interpreter's exit, and may abort it
dist.destroy_process_group()
