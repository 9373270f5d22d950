"""A resumed Trainer inherits the path of the best checkpoint, and its final cleanup assumes that the path exists."""

from failstop.model import Arm, Case, Completes, Job, Kind, Realism, WrongStatus
from failstop.stock import pin_releases

OFFLINE = {"HF_HUB_OFFLINE": "1"}
MISSING_BEST_CHECKPOINT = (r"^FileNotFoundError: .*'original/checkpoint-1'$", "in _finalize_training$", "in samefile$")


def build_environment(version):
    return pin_releases(
        f"transformers=={version}", "accelerate==1.14.0", "torch==2.13.0", python="3.11.7", date="2027-01-01"
    )


case = Case(
    claim="Trainer completes after resuming from a checkpoint that was moved without the best one.",
    source="https://github.com/huggingface/transformers/issues/48315",
    fix="https://github.com/huggingface/transformers/pull/48319",
    package="transformers",
    kind=Kind.RESTART,
    realism=Realism.REAL,
    job=Job("train.py --move", env=OFFLINE),
    expect=Completes(within=10, proof="^resumed until step 3$"),
    arms={
        "reported": Arm(build_environment("5.16.1"), shows=WrongStatus(status=1, output=MISSING_BEST_CHECKPOINT)),
        "fixed": Arm(build_environment("5.17.0"), cures="reported"),
        "control": Arm(build_environment("5.17.0"), job=Job("train.py", env=OFFLINE)),
    },
)
