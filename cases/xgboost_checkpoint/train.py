"""Boosts for three rounds with checkpoints in the directory that the first argument names, and continues from them."""

import os
import sys
from pathlib import Path

import numpy as np
import xgboost

try:
    from failstop_probe import mark
except ImportError:  # run by hand
    mark = print


class AtomicCheckPoint(xgboost.callback.TrainingCallback):
    def after_iteration(self, model, epoch, evals_log):
        model.save_model(output_directory / "incomplete.ubj")
        os.replace(output_directory / "incomplete.ubj", output_directory / f"model_{model.num_boosted_rounds()}.ubj")
        return False


output_directory, matrix = Path(sys.argv[1]), xgboost.DMatrix(np.eye(4), label=np.arange(4))
if "--atomic" in sys.argv:
    callback = AtomicCheckPoint()
else:
    callback = xgboost.callback.TrainingCheckPoint(output_directory, interval=1)
mark("fault")
paths = sorted(output_directory.glob("model_*.ubj"))
booster = xgboost.Booster(model_file=paths[-1]) if paths else None
round_count = 3 - (booster.num_boosted_rounds() if booster else 0)
booster = xgboost.train({"nthread": 1}, matrix, round_count, xgb_model=booster, callbacks=[callback])
print(booster.num_boosted_rounds(), "rounds predict", booster.predict(matrix).tolist())
