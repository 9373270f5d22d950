"""accelerate with save_state. It resumes from the newest checkpoint directory."""

import sys
from pathlib import Path

import torch
from accelerate import Accelerator
from common import SAVE_INTERVAL, STEP_COUNT, build_batch, build_model, print_digest

accelerator, model, output_directory = Accelerator(cpu=True), build_model(), Path(sys.argv[1])
model, optimizer = accelerator.prepare(model, torch.optim.Adam(model.parameters(), lr=0.01))
last_step = max((int(path.name.removeprefix("step_")) for path in output_directory.glob("step_*")), default=0)
if last_step:
    accelerator.load_state(output_directory / f"step_{last_step}")
for step in range(last_step + 1, STEP_COUNT + 1):
    optimizer.zero_grad()
    accelerator.backward(model(build_batch(step, accelerator.process_index)).square().mean())
    optimizer.step()
    if step % SAVE_INTERVAL == 0:
        accelerator.save_state(output_directory / f"step_{step}")
print_digest(model.parameters(), accelerator.process_index)
accelerator.end_training()
