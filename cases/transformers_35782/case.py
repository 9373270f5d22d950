"""Trainer fills a checkpoint's directory in place, and resumes from the highest number even if it is incomplete."""

from failstop.model import Arm, Case, Completes, Job, Kind, Realism, ResumeFailed, Resumes
from failstop.stock import TORCH_PIN, current

TRANSFORMERS = current("transformers==5.27.1", "accelerate==1.16.0", TORCH_PIN)
PROOF = "^step 2 has weight "
INCOMPLETE = (
    r"^(ValueError: Can't find a valid checkpoint at .*checkpoint-\d$|FileNotFoundError: .*trainer_state\.json)"
)


def build_job(options=""):
    return Job(
        f"train.py {{output_directory}} {options}", env={"HF_HUB_OFFLINE": "1"}, preload=("transformers.trainer",)
    )


case = Case(
    claim="Trainer resumes after a kill at any point of a checkpoint save.",
    source="https://github.com/huggingface/transformers/issues/35782",
    package="transformers",
    kind=Kind.RESTART,
    for_new_releases="unfixed",
    realism=Realism.INJECTED,
    caveat="Still there, although the report is closed. The cure is a link to the last complete checkpoint.",
    job=build_job(),
    expect=Resumes(within=10, proof=PROOF, compare=PROOF),
    arms={
        "unfixed": Arm(TRANSFORMERS, shows=ResumeFailed(output=INCOMPLETE), unfixed=True),
        "fixed": Arm(TRANSFORMERS, job=build_job("--link-complete"), cures="unfixed"),
        "control": Arm(TRANSFORMERS, expect=Completes(within=10, proof=PROOF)),
    },
)
