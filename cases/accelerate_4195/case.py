"""With several processes, a stateful loader's state has its position but not its epoch, which seeds the shuffle."""

from failstop.model import Arm, Case, Completes, Job, Kind, Realism, ResumeDiverged, Resumes
from failstop.stock import TORCH_PIN, current

ACCELERATE = current("accelerate==1.16.0", "torchdata==0.11.0", TORCH_PIN)
PROOF = ("^rank 0 finished$", "^rank 1 finished$")
BATCH_OF_EPOCH_0 = r"batch 1 has samples \[4, 1, 19, 22\]$"


def build_job(options=""):
    return Job(f"iterate.py {{output_directory}} {options}", ranks=2, preload=("accelerate",))


case = Case(
    claim="With several processes, a stateful DataLoader resumes in the shuffled order of its epoch.",
    source="https://github.com/huggingface/accelerate/issues/4195",
    package="accelerate",
    kind=Kind.RESTART,
    for_new_releases="unfixed",
    realism=Realism.INJECTED,
    caveat="The job uses the seedable sampler, with which the cure is to call set_epoch before loading the state.",
    job=build_job(),
    expect=Resumes(within=10, proof=PROOF, compare=r"^rank \d epoch \d batch "),
    arms={
        "unfixed": Arm(ACCELERATE, shows=ResumeDiverged(output=f"^rank 0 epoch 1 {BATCH_OF_EPOCH_0}"), unfixed=True),
        "fixed": Arm(ACCELERATE, job=build_job("--set-epoch"), cures="unfixed"),
        "control": Arm(ACCELERATE, expect=Completes(within=10, proof=(*PROOF, f"^rank 0 epoch 0 {BATCH_OF_EPOCH_0}"))),
    },
)
