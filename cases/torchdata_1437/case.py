"""A state that is saved after an epoch restores the exhausted iterator, so the next epoch has no batches."""

from failstop.model import Arm, Case, Completes, Job, Kind, Realism, ResumeDiverged, Resumes
from failstop.stock import pin_releases


def build_environment(version):
    return pin_releases(f"torchdata=={version}", "torch==2.13.0", "numpy==2.4.6", python="3.11.7", date="2027-01-01")


case = Case(
    claim="A StatefulDataLoader that resumes from the end of an epoch delivers the next epoch.",
    source="https://github.com/meta-pytorch/data/issues/1437",
    fix="https://github.com/meta-pytorch/data/pull/1439",
    package="torchdata",
    kind=Kind.RESTART,
    realism=Realism.INJECTED,
    job=Job("iterate.py {output_directory}", preload=("torchdata.stateful_dataloader",)),
    expect=Resumes(within=10, proof="^finished$", compare=r"^epoch \d has samples "),
    arms={
        "reported": Arm(build_environment("0.10.1"), shows=ResumeDiverged(output=r"^epoch 1 has samples \[\]$")),
        "fixed": Arm(build_environment("0.11.0"), cures="reported"),
        "control": Arm(
            build_environment("0.11.0"),
            expect=Completes(within=10, proof=r"^epoch 2 has samples \[0, 1, 2, 3, 4, 5, 6, 7\]$"),
        ),
    },
)
