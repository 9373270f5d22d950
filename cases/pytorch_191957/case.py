"""Under torchrun, every rank takes any store for the agent's. So nobody starts a server for one on another port."""

from failstop.model import Arm, Case, Completes, Hang, Job, Kind, Realism
from failstop.stock import TORCH, TORCH_2_13

STANDALONE = "{python} -m torch.distributed.run --standalone --local-addr=127.0.0.1 --nproc-per-node=1"


def build_job(options):
    return Job(f"meet.py {options}", via=STANDALONE, env={"OWN_PORT": "{port}"})


case = Case(
    claim="Under torchrun, a group can meet on a port of its own.",
    source="https://github.com/pytorch/pytorch/pull/191957",
    package="torch",
    kind=Kind.RENDEZVOUS,
    realism=Realism.REAL,
    job=build_job("--own-port"),
    expect=Completes(within=10, proof="^met as a group of 1$"),
    arms={
        "reported": Arm(TORCH_2_13, shows=Hang(stack=r"^_create_c10d_store ")),
        "fixed": Arm(TORCH, cures="reported"),
        "control": Arm(TORCH, job=build_job("")),
    },
)
