"""BackupAndRestore writes the weights, and then rewrites a second file that has their epoch.

Its double_checkpoint falls back to the previous backup only after an OSError.
"""

from failstop.model import Arm, Case, Completes, Job, Kind, Realism, ResumeDiverged, ResumeFailed, Resumes
from failstop.stock import TORCH_PIN, current

KERAS = current("keras==3.16.0", TORCH_PIN, python="3.14.8")  # h5py has no build for a later Python
PROOF = "^final weight "


def build_job(options=""):
    return Job(
        f"fit.py {{output_directory}} {options}", env={"KERAS_BACKEND": "torch"}, preload=("keras", "torch._dynamo")
    )


def build_case(claim, symptom):
    return Case(
        claim=claim,
        source="https://github.com/keras-team/keras/blob/master/keras/src/callbacks/backup_and_restore.py",
        package="keras",
        kind=Kind.RESTART,
        for_new_releases="unfixed",
        realism=Realism.INJECTED,
        caveat="We found no report of this. The cure is a callback that commits each backup with one rename.",
        job=build_job(),
        expect=Resumes(within=10, proof=PROOF, compare=PROOF),
        arms={
            "unfixed": Arm(KERAS, shows=symptom, unfixed=True),
            "fixed": Arm(KERAS, job=build_job("--atomic"), cures="unfixed"),
            "control": Arm(KERAS, expect=Completes(within=10, proof=r"^final weight 0\.25$")),
        },
    )


case = build_case(
    "With double_checkpoint, BackupAndRestore resumes after a kill during a backup.",
    ResumeFailed(output=r"^json\.decoder\.JSONDecodeError: "),
)
keras_backup_epoch = build_case(
    "BackupAndRestore resumes at the epoch of the weights that it restores.",
    ResumeDiverged(output=r"^final weight 0\.125$"),
)
