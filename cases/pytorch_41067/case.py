"""The launcher waits for its ranks in order. Rank 1 dies, and rank 0 waits for it to join."""

from failstop.model import Arm, Case, Completes, Environment, Fails, Hang, Job, Kind, Realism
from failstop.stock import TORCH

TORCH_1_7 = Environment("torch-1.7.1", python="3.8.20", pins=("torch==1.7.1",), date="2020-12-11")
LAUNCH = "{python} -m torch.distributed.launch --use_env --nproc_per_node=2 --master_port={port}"

case = Case(
    claim="When a rank dies before it joins, torch.distributed.launch ends the job.",
    source="https://github.com/pytorch/pytorch/issues/41067",
    package="torch",
    kind=Kind.UNNOTICED_DEATH,
    realism=Realism.INJECTED,
    job=Job("reduce.py", via=LAUNCH, inject="kill:rank=1,join"),
    expect=Fails(within=10, status=1, error=r"\bSIGKILL\b"),
    arms={
        "reported": Arm(TORCH_1_7, shows=Hang(stack=r"^main \(.*distributed/launch\.py")),
        "fixed": Arm(TORCH, cures="reported"),
        "control": Arm(TORCH, job=Job("reduce.py", via=LAUNCH), expect=Completes(within=10, proof="^sum 2$")),
    },
)
