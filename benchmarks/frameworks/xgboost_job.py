"""XGBoost with its TrainingCheckPoint callback, in one process. It continues from the newest checkpoint."""

import hashlib
import sys
from pathlib import Path

import numpy as np
import xgboost

ROUND_COUNT, SAVE_INTERVAL = 7, 2

features = np.random.default_rng(0).normal(size=(64, 8))
matrix = xgboost.DMatrix(features, label=features.sum(axis=1))
paths = sorted(Path(sys.argv[1]).glob("model_*.ubj"))
booster = xgboost.Booster(model_file=paths[-1]) if paths else None
booster = xgboost.train(
    {"nthread": 1},
    matrix,
    ROUND_COUNT - (booster.num_boosted_rounds() if booster else 0),
    evals=[(matrix, "train")],
    xgb_model=booster,
    callbacks=[xgboost.callback.TrainingCheckPoint(sys.argv[1], interval=SAVE_INTERVAL)],
)
print(f"digest {hashlib.sha256(booster.predict(matrix).tobytes()).hexdigest()[:12]}")
