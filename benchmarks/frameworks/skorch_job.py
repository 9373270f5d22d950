"""skorch with its Checkpoint and LoadInitState callbacks, in one process."""

import sys

import torch
from common import SAVE_INTERVAL, STEP_COUNT, build_batch, build_model, print_digest
from skorch import NeuralNetRegressor
from skorch.callbacks import Checkpoint, LoadInitState

checkpoint = Checkpoint(monitor=None, dirname=sys.argv[1])
features = torch.cat([build_batch(step, rank=0) for step in range(SAVE_INTERVAL)])
targets = torch.zeros(len(features), 1)
net = NeuralNetRegressor(
    build_model(),
    optimizer=torch.optim.Adam,
    batch_size=4,
    train_split=None,
    callbacks=[checkpoint, LoadInitState(checkpoint)],
)
net.fit(features, targets, epochs=0)  # loads the checkpoint, whose history gives the number of completed epochs
net.partial_fit(features, targets, epochs=STEP_COUNT // SAVE_INTERVAL - len(net.history))
print_digest(net.module_.parameters(), rank=0)
