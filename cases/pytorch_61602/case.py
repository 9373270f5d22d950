"""A scheduler sends torchrun SIGTERM. It dies at once, and its ranks go on."""

from failstop.model import Arm, Case, Completes, Fails, Job, Kind, Orphans, Realism
from failstop.stock import TORCH, TORCH_1_9, TORCHRUN

case = Case(
    claim="When torchrun gets SIGTERM, it stops its ranks.",
    source="https://github.com/pytorch/pytorch/pull/61602",
    fix="https://github.com/pytorch/pytorch/pull/61602",
    package="torch",
    kind=Kind.SIGNALS,
    realism=Realism.INJECTED,
    job=Job("steps.py 100000", via=TORCHRUN, inject="SIGTERM:launcher,rank=1,call=step,nth=10"),
    expect=Fails(within=10, error=r"got signal: 15\b", cause_signal=15),
    arms={
        "reported": Arm(TORCH_1_9, shows=Orphans(status=-15, leftover=r"steps\.py")),
        "fixed": Arm(TORCH, cures="reported"),
        "control": Arm(
            TORCH, job=Job("steps.py 10", via=TORCHRUN), expect=Completes(within=10, proof="^took 10 steps$")
        ),
    },
)
