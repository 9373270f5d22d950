"""The `deepspeed` command starts a launcher, which starts the ranks. On one node, only the launcher handles SIGTERM."""

import base64

from failstop.model import Arm, Case, Completes, Fails, Job, Kind, Orphans, Realism
from failstop.stock import TORCH_PIN, current

DEEPSPEED = current("deepspeed==0.20.4", TORCH_PIN)
WORLD_INFO = base64.urlsafe_b64encode(b'{"localhost": [0, 1]}').decode()
# With no hostfile the job stays on this node. --num_gpus is the number of ranks, also on a CPU.
RUNNER = "deepspeed --hostfile=/dev/null --num_gpus=2 --master_port={port}"
LAUNCH = f"{{python}} -m deepspeed.launcher.launch --world_info={WORLD_INFO} --master_port={{port}}"
SIGTERM = "SIGTERM:launcher,rank=1,call=train_step,nth=10"
ON_CPU = {"DS_ACCELERATOR": "cpu"}

case = Case(
    claim="When DeepSpeed gets SIGTERM, it stops its ranks.",
    source="https://github.com/deepspeedai/DeepSpeed/issues/4098",
    package="deepspeed",
    kind=Kind.SIGNALS,
    for_new_releases="unfixed",
    realism=Realism.INJECTED,
    caveat="Upstream's handler covers only pdsh on several nodes. The cure is to run deepspeed.launcher.launch itself.",
    job=Job("train.py 100000", via=RUNNER, inject=SIGTERM, env=ON_CPU),
    expect=Fails(within=10, error="received SIGTERM", cause_signal=15),
    arms={
        "unfixed": Arm(DEEPSPEED, shows=Orphans(status=-15, leftover=r"deepspeed\.launcher\.launch"), unfixed=True),
        "fixed": Arm(DEEPSPEED, job=Job("train.py 100000", via=LAUNCH, inject=SIGTERM, env=ON_CPU), cures="unfixed"),
        "control": Arm(
            DEEPSPEED,
            job=Job("train.py 10", via=RUNNER, env=ON_CPU),
            expect=Completes(within=10, proof="^took 10 steps$"),
        ),
    },
)
