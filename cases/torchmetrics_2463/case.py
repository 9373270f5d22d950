"""A metric gathers each tensor of a list state. A rank whose list is empty skips those collectives."""

from failstop.model import Arm, Case, Completes, Hang, Job, Kind, Realism
from failstop.stock import pin_releases


def build_environment(version):
    return pin_releases(f"torchmetrics=={version}", "torch==2.13.0", python="3.11.7", date="2027-01-01")


case = Case(
    claim="A metric with a list state synchronises when one rank has made no update.",
    source="https://github.com/Lightning-AI/torchmetrics/issues/2463",
    fix="https://github.com/Lightning-AI/torchmetrics/pull/2468",
    package="torchmetrics",
    kind=Kind.OUT_OF_STEP,
    realism=Realism.REAL,
    job=Job("evaluate.py 2 0", ranks=2),
    expect=Completes(within=5, proof="^rank 1 has 2 values from 2 updates$"),
    arms={
        "reported": Arm(build_environment("1.3.2"), shows=Hang(stack=r"\bgather_all_tensors ")),
        "fixed": Arm(build_environment("1.4.0"), cures="reported"),
        "control": Arm(build_environment("1.4.0"), job=Job("evaluate.py 1 1", ranks=2)),
    },
)
