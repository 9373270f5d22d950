"""Checkpoint applies n_saved before it writes, so the default of 1 deletes the only checkpoint."""

from failstop.model import Arm, Case, CheckpointLost, Completes, Job, Kind, Realism, Resumes
from failstop.stock import TORCH_PIN, current

IGNITE = current("pytorch-ignite==0.5.5", TORCH_PIN)
PROOF = "^final weight "


def build_job(saved_count):
    return Job(f"train.py {{output_directory}} {saved_count}", preload=("ignite", "torch._dynamo"))


case = Case(
    claim="Checkpoint keeps the old checkpoint until the new one is complete.",
    source="https://github.com/pytorch/ignite/issues/1986",
    package="pytorch-ignite",
    kind=Kind.RESTART,
    for_new_releases="unfixed",
    realism=Realism.INJECTED,
    caveat="Still open. The cure is n_saved=2.",
    job=build_job(saved_count=1),
    expect=Resumes(within=10, proof=PROOF, compare=PROOF),
    arms={
        "unfixed": Arm(IGNITE, shows=CheckpointLost(output="^starting after epoch 0$"), unfixed=True),
        "fixed": Arm(IGNITE, job=build_job(saved_count=2), cures="unfixed"),
        "control": Arm(IGNITE, expect=Completes(within=10, proof=r"^final weight 0\.25$")),
    },
)
