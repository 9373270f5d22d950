"""Keras with BackupAndRestore, in one process. double_checkpoint is its protection against a corrupt backup."""

import sys

import keras
import torch
from common import SAVE_INTERVAL, STEP_COUNT, build_batch, print_digest

keras.utils.set_random_seed(0)
model = keras.Sequential([keras.Input((8,)), keras.layers.Dense(8, activation="tanh"), keras.layers.Dense(1)])
model.compile(keras.optimizers.Adam(0.01), "mse")
features = torch.cat([build_batch(step, rank=0) for step in range(SAVE_INTERVAL)])
model.fit(
    features,
    torch.zeros(len(features), 1),
    batch_size=4,
    epochs=STEP_COUNT // SAVE_INTERVAL,
    shuffle=False,
    verbose=2,
    callbacks=[keras.callbacks.BackupAndRestore(sys.argv[1], double_checkpoint=True, delete_checkpoint=False)],
)
print_digest(model.parameters(), rank=0)
