"""Fits for two epochs with a checkpoint after each, in the directory that the first argument names."""

import os
import sys
from pathlib import Path

import torch
from skorch import NeuralNetRegressor
from skorch.callbacks import Checkpoint, LoadInitState

try:
    from failstop_probe import mark
except ImportError:  # run by hand
    mark = print


class AtomicCheckpoint(Checkpoint):
    """Fills a directory for each epoch, and then commits it by replacing the link that `dirname` names."""

    def save_model(self, net):
        link = Path(self.dirname)
        epoch_directory, temporary_link = link.with_name(f"epoch-{len(net.history)}"), link.with_name("incomplete")
        Checkpoint(dirname=str(epoch_directory)).initialize().save_model(net)
        temporary_link.unlink(missing_ok=True)
        temporary_link.symlink_to(epoch_directory.name)
        os.replace(temporary_link, link)

    def initialize(self):
        return self  # the base class would create `dirname` as a directory


checkpoint_class = AtomicCheckpoint if "--atomic" in sys.argv else Checkpoint
checkpoint = checkpoint_class(monitor=None, dirname=os.path.join(sys.argv[1], "latest"))
module = torch.nn.Linear(1, 1, bias=False)
torch.nn.init.ones_(module.weight)
callbacks = [checkpoint, LoadInitState(checkpoint)]
net = NeuralNetRegressor(
    module, lr=0.25, train_split=None, verbose=0, callbacks=callbacks
)  # an epoch halves the weight
features, targets = torch.ones(1, 1), torch.zeros(1, 1)
mark("fault")
net.fit(features, targets, epochs=0)  # loads the checkpoint, whose history gives the number of completed epochs
net.partial_fit(features, targets, epochs=2 - len(net.history))
print("final weight", net.module_.weight.item())
