"""The main process fetches each tensor's descriptor from its worker, through a socket.

A killed worker's socket closes before its exit can be seen, so the DataLoader finds it alive and names no worker.
"""

from failstop.model import Arm, Case, Completes, Fails, Job, Kind, Realism, WrongError
from failstop.stock import TORCH

KILL = "kill:worker=0,call=deliver_challenge"  # when it has accepted the connection

case = Case(
    claim="When a DataLoader worker is killed while it hands over a batch, the error names the worker.",
    source="https://github.com/pytorch/pytorch/issues/28950",
    package="torch",
    kind=Kind.MASKED_CAUSE,
    for_new_releases="unfixed",
    realism=Realism.INJECTED,
    caveat="That the reporters' workers had died is our inference. The cure is to ask for the batch again.",
    job=Job("load.py", inject=KILL),
    expect=Fails(within=5 + 5, error=r"^RuntimeError: DataLoader worker \(pid"),  # it checks its workers every 5 s
    arms={
        "unfixed": Arm(TORCH, shows=WrongError(output="in answer_challenge$"), rate=0.7, unfixed=True),
        "fixed": Arm(TORCH, job=Job("load.py --retry", inject=KILL), cures="unfixed"),
        "control": Arm(TORCH, job=Job("load.py"), expect=Completes(within=10, proof="^sum 28$")),
    },
)
