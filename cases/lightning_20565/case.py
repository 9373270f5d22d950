"""On resuming, Lightning converts the number of validation batches to an integer. Without __len__ it is infinite."""

from failstop.model import Arm, Case, Completes, Job, Kind, Realism, ResumeFailed, Resumes
from failstop.stock import pin_releases


def build_environment(version):
    return pin_releases(f"pytorch-lightning=={version}", "torch==2.13.0", python="3.11.7", date="2027-01-01")


PROOF = "^step 4 has bias "
OVERFLOW = ("^OverflowError: cannot convert float infinity to integer", "in increment_progress_to_evaluation_end$")

case = Case(
    claim="A fit resumes from a checkpoint when its validation data has no length.",
    source="https://github.com/Lightning-AI/pytorch-lightning/issues/20565",
    fix="https://github.com/Lightning-AI/pytorch-lightning/pull/20624",
    package="pytorch-lightning",
    kind=Kind.RESTART,
    realism=Realism.INJECTED,
    job=Job("fit.py {output_directory}", preload=("pytorch_lightning",)),
    expect=Resumes(within=10, proof=PROOF, compare=PROOF),
    arms={
        "reported": Arm(build_environment("2.5.0"), shows=ResumeFailed(output=OVERFLOW)),
        "fixed": Arm(build_environment("2.5.1"), cures="reported"),
        "control": Arm(build_environment("2.5.1"), expect=Completes(within=10, proof=PROOF)),
    },
)
