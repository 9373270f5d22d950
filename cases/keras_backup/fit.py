"""Fits for two epochs with a backup after each, in the directory that the first argument names."""

import os
import sys
from pathlib import Path

import keras
import numpy as np

try:
    from failstop_probe import mark
except ImportError:  # run by hand
    mark = print


class AtomicBackup(keras.callbacks.Callback):
    """Keeps the epoch in the name of the weights, so that one rename commits both."""

    def on_epoch_end(self, epoch, logs=None):
        temporary_path = backup_directory / "incomplete.weights.h5"
        temporary_path.unlink(missing_ok=True)  # HDF5 would open what a crash has left
        self.model.save_weights(temporary_path)
        os.replace(temporary_path, backup_directory / f"{epoch + 1}.weights.h5")


backup_directory, initial_epoch = Path(sys.argv[1]), 0
model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1, use_bias=False, kernel_initializer="ones")])
model.compile(keras.optimizers.SGD(0.25), "mse")  # each epoch halves the weight
if "--atomic" in sys.argv:
    callback = AtomicBackup()
    initial_epoch = max((int(path.name[0]) for path in backup_directory.glob("?.weights.h5")), default=0)
    if initial_epoch:
        model.load_weights(backup_directory / f"{initial_epoch}.weights.h5")
else:
    callback = keras.callbacks.BackupAndRestore(str(backup_directory), double_checkpoint=True, delete_checkpoint=False)
mark("fault")
model.fit(np.ones((1, 1)), np.zeros((1, 1)), epochs=2, initial_epoch=initial_epoch, verbose=0, callbacks=[callback])
print("final weight", model.get_weights()[0].item())
