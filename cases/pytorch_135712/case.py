"""After a restart, the ranks meet in the store of the first attempt, and read addresses that are no longer there."""

from failstop.model import Arm, Case, Completes, Job, Kind, Realism, Recovers, WrongStatus
from failstop.stock import TORCH

ELASTIC = "{python} -m torch.distributed.run --nproc_per_node=2 --max_restarts=1"
ELASTIC += " --rdzv_backend=c10d --rdzv_endpoint=127.0.0.1:{port}"
KILL = "kill:rank=1,call=first_attempt"


def job(inject, **env):
    return Job("resume.py", via=ELASTIC, inject=inject, env=env, preload=("torch",))


case = Case(
    claim="When a rank is killed, torchrun restarts the job and it completes.",
    source="https://github.com/pytorch/pytorch/issues/135712",
    package="torch",
    kind=Kind.RESTART,
    for_new_releases="unfixed",
    realism=Realism.INJECTED,
    caveat="The report has NCCL, and is closed. With gloo it is still there, in most runs.",
    job=job(KILL),
    expect=Recovers(within=60, proof="^attempt 1 summed 2$"),  # a second start, and up to five group timeouts of 5 s
    arms={
        "unfixed": Arm(
            TORCH,
            rate=0.5,
            shows=WrongStatus(status=1, output="Gloo connectFullMesh failed|Connection refused|Connect timeout"),
            unfixed=True,
        ),
        "fixed": Arm(TORCH, job=job(KILL, TORCH_DISABLE_SHARE_RDZV_TCP_STORE="1"), cures="unfixed"),
        "control": Arm(TORCH, job=job(None), expect=Completes(within=10, proof="^attempt 0 summed 2$")),
    },
)
