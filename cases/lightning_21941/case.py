"""On resuming, Lightning creates the iterator before it sets the sampler's epoch, and the workers prefetch at once."""

from failstop.model import Arm, Case, Completes, Job, Kind, Realism, ResumeDiverged, Resumes
from failstop.stock import LIGHTNING

PROOF = "^fitted for 2 steps$"
ORDER_OF_EPOCH_0 = r"\[4, 0, 7, 3, 2, 5, 1, 6\]"


def build_job(worker_count):
    return Job(f"fit.py {{output_directory}} --workers={worker_count}", preload=("pytorch_lightning",))


case = Case(
    claim="A resumed fit shuffles its first epoch as an uninterrupted one does, even with DataLoader workers.",
    source="https://github.com/Lightning-AI/pytorch-lightning/pull/21941",
    fix="https://github.com/Lightning-AI/pytorch-lightning/pull/21979",
    package="pytorch-lightning",
    kind=Kind.RESTART,
    for_new_releases="unfixed",
    realism=Realism.INJECTED,
    caveat="The fix is merged, and not in the pinned release. The cure here is to use no workers.",
    job=build_job(worker_count=1),
    expect=Resumes(within=10, proof=PROOF, compare=r"^epoch \d has samples "),
    arms={
        "unfixed": Arm(
            LIGHTNING, shows=ResumeDiverged(output=f"^epoch 1 has samples {ORDER_OF_EPOCH_0}$"), unfixed=True
        ),
        "fixed": Arm(LIGHTNING, job=build_job(worker_count=0), cures="unfixed"),
        "control": Arm(
            LIGHTNING, expect=Completes(within=10, proof=(PROOF, f"^epoch 0 has samples {ORDER_OF_EPOCH_0}$"))
        ),
    },
)
