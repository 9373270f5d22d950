"""One rank has fewer batches. It goes on to the next collective, while its peer waits for its gradients."""

from failstop.model import Arm, Case, Completes, Hang, Job, Kind, Realism
from failstop.stock import TORCH


def job(options):
    return Job(f"uneven.py {options}", ranks=2, portable=True)


case = Case(
    claim="DDP completes when the ranks have different numbers of batches, provided that they use join().",
    source="https://github.com/pytorch/pytorch/issues/38174",
    fix="https://github.com/pytorch/pytorch/pull/42577",
    package="torch",
    kind=Kind.OUT_OF_STEP,
    realism=Realism.REAL,
    job=job("--uneven --join"),
    expect=Completes(within=10, proof="^rank 0 took 4 steps$"),
    arms={
        "reported": Arm(TORCH, job=job("--uneven"), shows=Hang(stack=r"^_engine_run_backward ")),
        "fixed": Arm(TORCH, cures="reported"),
        "control": Arm(TORCH, job=job("")),
    },
)
