"""A rank never comes. The store's server gives up waiting for it in silence, and the job goes on without it."""

from failstop.model import Arm, Case, Completes, Fails, Finding, Job, Kind, Realism, Symptom
from failstop.stock import TORCH, TORCH_1_9

case = Case(
    claim="When a client never joins, the store's server raises at its timeout.",
    source="https://github.com/pytorch/pytorch/pull/111805",
    fix="https://github.com/pytorch/pytorch/pull/111805",
    package="torch",
    kind=Kind.RENDEZVOUS,
    realism=Realism.REAL,
    job=Job("store.py 2", ranks=1),
    expect=Fails(within=2 + 8, status=1, error=r"DistStoreError: .*1/2 clients joined"),  # the job's timeout is 2 s
    arms={
        "reported": Arm(
            TORCH_1_9, shows=Symptom((Finding.FALSE_SUCCESS, Finding.WRONG_ERROR), output="^all 2 have met$")
        ),
        "fixed": Arm(TORCH, cures="reported"),
        "control": Arm(TORCH, job=Job("store.py 1", ranks=1), expect=Completes(within=10, proof="^all 1 have met$")),
    },
)
