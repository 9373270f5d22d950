"""A batch does not fit in /dev/shm. With a collate_fn of one's own, that error stays in the worker's queue thread."""

from dataclasses import replace

from failstop.model import Arm, Case, Completes, Fails, Hang, Job, Kind, Realism, ShmLeak
from failstop.stock import TORCH

FULL = "shm-full:worker=0,call=Samples.__getitem__"
CAUSE = "No space left on device"
CURES = {
    "fixed": Arm(TORCH, job=Job("load.py --tidy", inject=FULL), cures="unfixed"),
    "control": Arm(TORCH, job=Job("load.py --own-collate"), expect=Completes(within=10, proof="^loaded 4 MiB$")),
}

case = Case(
    claim="When /dev/shm is full, a DataLoader fails and says so.",
    source="https://github.com/pytorch/pytorch/issues/5040",
    package="torch",
    kind=Kind.SHARED_MEMORY,
    for_new_releases="unfixed",
    realism=Realism.INJECTED,
    caveat="The report is of an unhelpful error; we know of none of this hang. The cure is in user code.",
    job=Job("load.py --own-collate", inject=FULL),
    expect=Fails(within=5 + 5, status=1, error=CAUSE),  # it polls every 5 s
    arms={"unfixed": Arm(TORCH, shows=Hang(output=CAUSE, stack=r"_try_get_data "), unfixed=True), **CURES},
)
pytorch_5040_leak = replace(
    case,
    claim="A DataLoader that fails for want of /dev/shm leaves nothing there.",
    caveat="We know of no report of this leak. The cure is in user code.",
    job=Job("load.py", inject=FULL),
    arms={"unfixed": Arm(TORCH, shows=ShmLeak(leftover=r"^torch_\d+_"), unfixed=True), **CURES},
)
