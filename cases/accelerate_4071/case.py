"""skip_first_batches returns a new loader whose epoch counter is 0, and that loader resets the sampler's epoch."""

from failstop.model import Arm, Case, Completes, Job, Kind, Realism, ResumeDiverged, Resumes
from failstop.stock import pin_releases


def build_environment(version):
    return pin_releases(f"accelerate=={version}", "torch==2.13.0", python="3.11.7", date="2027-01-01")


PROOF = "^finished after 4 steps$"
BATCH_OF_EPOCH_0 = r"batch 1 has samples \[2, 5, 1, 6\]$"

case = Case(
    claim="skip_first_batches continues the shuffled order of the epoch that was interrupted.",
    source="https://github.com/huggingface/accelerate/pull/4071",
    fix="https://github.com/huggingface/accelerate/pull/4071",
    package="accelerate",
    kind=Kind.RESTART,
    realism=Realism.INJECTED,
    job=Job("iterate.py {output_directory}", preload=("accelerate",)),
    expect=Resumes(within=10, proof=PROOF, compare=r"^epoch \d batch "),
    arms={
        "reported": Arm(build_environment("1.14.0"), shows=ResumeDiverged(output=f"^epoch 1 {BATCH_OF_EPOCH_0}")),
        "fixed": Arm(build_environment("1.15.0"), cures="reported"),
        "control": Arm(
            build_environment("1.15.0"), expect=Completes(within=10, proof=(PROOF, f"^epoch 0 {BATCH_OF_EPOCH_0}"))
        ),
    },
)
