"""Trainer sets the loader's epoch and then skips the trained batches, which gives it a new loader at epoch 0."""

from failstop.model import Arm, Case, Completes, Job, Kind, Realism, ResumeDiverged, Resumes
from failstop.stock import pin_releases


def build_environment(version):
    # accelerate 1.15 keeps the epoch itself, which would hide this bug; see accelerate_4071.
    return pin_releases(
        f"transformers=={version}", "accelerate==1.14.0", "torch==2.13.0", python="3.11.7", date="2027-01-01"
    )


PROOF = "^trained for 4 steps$"
BATCH_OF_EPOCH_0 = r"has samples \[2, 1, 4, 5\]$"

case = Case(
    claim="Trainer continues the shuffled order when it resumes in the middle of a later epoch.",
    source="https://github.com/huggingface/transformers/pull/40691",
    fix="https://github.com/huggingface/transformers/pull/40691",
    package="transformers",
    kind=Kind.RESTART,
    realism=Realism.INJECTED,
    job=Job("train.py {output_directory}", env={"HF_HUB_OFFLINE": "1"}, preload=("transformers.trainer",)),
    expect=Resumes(within=10, proof=PROOF, compare=r"^step \d has samples "),
    arms={
        "reported": Arm(build_environment("4.57.6"), shows=ResumeDiverged(output=f"^step 4 {BATCH_OF_EPOCH_0}")),
        "fixed": Arm(build_environment("5.0.0"), cures="reported"),
        "control": Arm(
            build_environment("5.0.0"), expect=Completes(within=10, proof=(PROOF, f"^step 2 {BATCH_OF_EPOCH_0}"))
        ),
    },
)
