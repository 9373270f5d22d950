"""TrainingCheckPoint writes each model under its final name, so the newest file may be incomplete."""

from failstop.model import Arm, Case, Completes, Job, Kind, Realism, ResumeFailed, Resumes
from failstop.stock import current

XGBOOST = current("xgboost-cpu==3.5.1")
PROOF = "^3 rounds predict "

case = Case(
    claim="Training continues from the newest file of TrainingCheckPoint after a kill during a save.",
    source="https://github.com/dmlc/xgboost/blob/master/python-package/xgboost/callback.py",
    package="xgboost-cpu",
    kind=Kind.RESTART,
    for_new_releases="unfixed",
    realism=Realism.INJECTED,
    caveat="We found no report of this. The cure is a callback that renames each complete file.",
    job=Job("train.py {output_directory}"),
    expect=Resumes(within=10, proof=PROOF, compare=PROOF),
    arms={
        "unfixed": Arm(XGBOOST, shows=ResumeFailed(output=("in load_model$", "XGBoostError: ")), unfixed=True),
        "fixed": Arm(XGBOOST, job=Job("train.py {output_directory} --atomic"), cures="unfixed"),
        "control": Arm(XGBOOST, expect=Completes(within=10, proof=PROOF)),
    },
)
