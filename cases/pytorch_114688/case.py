"""A rank sends its traceback through a pipe that the parent reads only after the rank has exited."""

from failstop.model import Arm, Case, Completes, Fails, Hang, Job, Kind, Realism
from failstop.stock import TORCH, TORCH_1_9

case = Case(
    claim="spawn reports a rank's exception, however long its message.",
    source="https://github.com/pytorch/pytorch/pull/46754",
    fix="https://github.com/pytorch/pytorch/pull/114688",
    package="torch",
    kind=Kind.LOST_ERROR,
    realism=Realism.REAL,
    job=Job("load.py --wrong-checkpoint"),
    expect=Fails(within=10, status=1, error=r"RuntimeError: Error\(s\) in loading state_dict"),
    arms={
        "reported": Arm(TORCH_1_9, shows=Hang(stack=r"^_wrap \(")),
        "fixed": Arm(TORCH, cures="reported"),
        "control": Arm(TORCH, job=Job("load.py"), expect=Completes(within=10, proof="^loaded 2 tensors$")),
    },
)
