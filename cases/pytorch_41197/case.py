"""A forked child inherits OpenMP's thread pool without its threads, and waits for them in its first large operation."""

from failstop.model import Arm, Case, Completes, Hang, Job, Kind, Realism
from failstop.stock import TORCH

case = Case(
    claim="A child that is forked after a parallel tensor operation can run one too.",
    source="https://github.com/pytorch/pytorch/issues/41197",
    package="torch",
    kind=Kind.FORK,
    for_new_releases="reported",
    realism=Realism.REAL,
    caveat="Still there, although the report is closed. The cure is to spawn.",
    job=Job("in_child.py fork"),
    expect=Completes(within=10, proof="^the child got 1048576$"),
    arms={
        "reported": Arm(TORCH, shows=Hang(stack=r"^compute \("), unfixed=True),
        "fixed": Arm(TORCH, job=Job("in_child.py spawn"), cures="reported"),
        "control": Arm(TORCH, job=Job("in_child.py fork --cold-parent")),
    },
)
