"""Fits for three epochs with a checkpoint after each, in the directory that the first argument names."""

import signal
import sys

import torch
from skorch import NeuralNetRegressor
from skorch.callbacks import Checkpoint

try:
    from failstop_probe import mark
except ImportError:  # run by hand
    mark = print


def raise_save_error(message):
    """Checkpoint calls its sink while it handles the error of a save."""
    if sys.exception():
        raise sys.exception()


if "--default-sigint" in sys.argv:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
options = {"sink": raise_save_error} if "--raise-save-errors" in sys.argv else {}
checkpoint = Checkpoint(monitor=None, dirname=sys.argv[1], **options)
net = NeuralNetRegressor(torch.nn.Linear(1, 1), train_split=None, callbacks=[checkpoint])
mark("fault")
net.fit(torch.ones(1, 1), torch.zeros(1, 1), epochs=3)
print(f"fit returned after {len(net.history)} epochs")
