"""With automatic naming, save_state fills a directory in place, and load_state takes the one with the highest number.

save_state also applies total_limit before it writes, so a limit of 1 deletes the only checkpoint.
"""

from failstop.model import Arm, Case, CheckpointLost, Completes, Job, Kind, Realism, ResumeFailed, Resumes
from failstop.stock import TORCH_PIN, current

ACCELERATE = current("accelerate==1.16.0", TORCH_PIN)
PROOF = "^final weight "


def build_job(options):
    return Job(f"train.py {{output_directory}} {options}", preload=("accelerate", "torch._dynamo"))


def build_case(claim, options, symptom, cure):
    return Case(
        claim=claim,
        source="https://github.com/huggingface/accelerate/blob/main/src/accelerate/accelerator.py",
        package="accelerate",
        kind=Kind.RESTART,
        for_new_releases="unfixed",
        realism=Realism.INJECTED,
        caveat=f"We found no report of this. The cure is {cure}.",
        job=build_job(options),
        expect=Resumes(within=10, proof=PROOF, compare=PROOF),
        arms={
            "unfixed": Arm(ACCELERATE, shows=symptom, unfixed=True),
            "fixed": Arm(ACCELERATE, job=build_job("--total-limit=2 --discard-incomplete"), cures="unfixed"),
            "control": Arm(ACCELERATE, expect=Completes(within=10, proof=r"^final weight 0\.25$")),
        },
    )


case = build_case(
    "load_state() finds a complete checkpoint after a kill during save_state().",
    "",
    ResumeFailed(output=r"^FileNotFoundError: .*checkpoint_1/"),
    "to mark complete checkpoints, and to delete the others",
)
accelerate_total_limit = build_case(
    "With total_limit=1, save_state() keeps the old checkpoint until the new one is complete.",
    "--total-limit=1 --discard-incomplete",
    CheckpointLost(output="^starting after step 0$"),
    "total_limit=2",
)
