"""torchrun stops a healthy rank with a signal to that process alone, and the rank's own children stay."""

from failstop.model import Arm, Case, Completes, Fails, Job, Kind, Orphans, Realism
from failstop.stock import TORCH, TORCH_1_9, TORCHRUN

ONCE = f"{TORCHRUN} --max_restarts=0"

case = Case(
    claim="When one rank fails, torchrun stops the children of the other ranks too.",
    source="https://github.com/pytorch/pytorch/pull/113231",
    fix="https://github.com/pytorch/pytorch/pull/113231",
    package="torch",
    kind=Kind.ORPHANS,
    realism=Realism.INJECTED,
    job=Job("helper.py", via=ONCE, inject="raise:rank=1,call=train"),
    expect=Fails(within=5 + 10, status=1, error="RuntimeError: fault injected"),  # torchrun 1.9 polls every 5 s
    arms={
        "reported": Arm(TORCH_1_9, shows=Orphans(leftover="^tail ")),
        "fixed": Arm(TORCH, cures="reported"),
        "control": Arm(TORCH, job=Job("helper.py", via=ONCE), expect=Completes(within=10, proof="^rank 1 wrote 45$")),
    },
)
