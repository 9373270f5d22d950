"""Checkpoint overwrites its four files in place, one after another."""

from dataclasses import replace

from failstop.model import Arm, Case, Completes, Job, Kind, Realism, ResumeDiverged, ResumeFailed, Resumes
from failstop.stock import TORCH_PIN, current

SKORCH = current("skorch==1.4.0", TORCH_PIN)
PROOF = "^final weight "


def build_job(options=""):
    return Job(f"fit.py {{output_directory}} {options}", preload=("skorch", "torch._dynamo"))


CURES = {
    "fixed": Arm(SKORCH, job=build_job("--atomic"), cures="unfixed"),
    "control": Arm(SKORCH, expect=Completes(within=10, proof=r"^final weight 0\.25$")),
}

case = Case(
    claim="LoadInitState resumes after a kill at any point of a Checkpoint's save.",
    source="https://github.com/skorch-dev/skorch/blob/master/skorch/callbacks/training.py",
    package="skorch",
    kind=Kind.RESTART,
    for_new_releases="unfixed",
    realism=Realism.INJECTED,
    caveat="We found no report of this. The cure is a directory for each epoch, and a link to the last complete one.",
    job=build_job(),
    expect=Resumes(within=10, proof=PROOF, compare=PROOF),
    arms={
        "unfixed": Arm(SKORCH, shows=ResumeFailed(output=("in load_params$", "UnpicklingError: ")), unfixed=True),
        **CURES,
    },
)
skorch_checkpoint_epoch = replace(
    case,
    claim="LoadInitState resumes at the epoch of the weights that it loads.",
    arms={"unfixed": Arm(SKORCH, shows=ResumeDiverged(output=r"^final weight 0\.125$"), unfixed=True), **CURES},
)
