"""Trains for two epochs with a checkpoint after each. The arguments are its directory, and how many to keep."""

import sys
from pathlib import Path

import torch
from ignite.engine import Events, create_supervised_trainer
from ignite.handlers import Checkpoint, DiskSaver

try:
    from failstop_probe import mark
except ImportError:  # run by hand
    mark = print

output_directory, model = Path(sys.argv[1]), torch.nn.Linear(1, 1, bias=False)
torch.nn.init.ones_(model.weight)
optimizer = torch.optim.SGD(model.parameters(), lr=0.25)  # each epoch halves the weight
trainer = create_supervised_trainer(model, optimizer, torch.nn.functional.mse_loss)
state = {"trainer": trainer, "model": model}
saver = DiskSaver(output_directory, require_empty=False)
trainer.add_event_handler(Events.EPOCH_COMPLETED, Checkpoint(state, saver, n_saved=int(sys.argv[2])))
mark("fault")
paths = sorted(output_directory.glob("checkpoint_*.pt"))
if paths:
    Checkpoint.load_objects(state, paths[-1])
print("starting after epoch", trainer.state.epoch)
if trainer.state.epoch < 2:  # run() would start a finished engine again
    trainer.run([(torch.ones(1), torch.zeros(1))], max_epochs=2)
print("final weight", model.weight.item())
