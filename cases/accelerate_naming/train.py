"""Takes two steps with automatically named checkpoints, and resumes from its project directory."""

import argparse
import shutil
from pathlib import Path

import torch
from accelerate import Accelerator
from accelerate.utils import ProjectConfiguration

try:
    from failstop_probe import mark
except ImportError:  # run by hand
    mark = print


def list_checkpoints():
    return sorted(options.project_directory.glob("checkpoints/checkpoint_*"))


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("project_directory", type=Path)
parser.add_argument("--total-limit", type=int, help="the number of checkpoints to keep")
parser.add_argument(
    "--discard-incomplete", action="store_true", help="delete checkpoints that lack the file 'complete'"
)
options = parser.parse_args()
if options.discard_incomplete:
    for checkpoint in list_checkpoints():
        if not (checkpoint / "complete").exists():
            shutil.rmtree(checkpoint)
step_count = max((int(path.name.removeprefix("checkpoint_")) + 1 for path in list_checkpoints()), default=0)
configuration = ProjectConfiguration(
    str(options.project_directory),
    automatic_checkpoint_naming=True,
    total_limit=options.total_limit,
    iteration=step_count,
)
accelerator, model = Accelerator(cpu=True, project_config=configuration), torch.nn.Linear(1, 1, bias=False)
torch.nn.init.ones_(model.weight)
model, optimizer = accelerator.prepare(model, torch.optim.SGD(model.parameters(), lr=0.25))  # a step halves the weight
print("starting after step", step_count)
mark("fault")
if step_count:
    accelerator.load_state()
for _ in range(step_count, 2):
    optimizer.zero_grad()
    accelerator.backward(model(torch.ones(1)).square().sum())
    optimizer.step()
    Path(accelerator.save_state(), "complete").touch()
print("final weight", model.weight.item())
