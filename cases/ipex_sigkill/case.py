"""Rank 0 of a BigDL-Nano job dies of SIGKILL after 35 to 150 epochs, and only with IPEX.

Upstream has no diagnosis. We infer a leak that ends in an OOM kill. So one case holds IPEX to flat memory,
and two hold torch's spawn to a prompt report of a rank that was killed.
"""

from failstop.model import Arm, Case, Completes, Environment, Fails, Hang, Job, Kind, MemoryGrowth, NoContract, Realism
from failstop.stock import TORCH

REPORT = "https://github.com/intel/analytics-zoo/issues/56"

IPEX = Environment(
    "ipex-2.8.0", python="3.11.7", pins=("intel-extension-for-pytorch==2.8.0", "torch==2.8.0"), date="2025-08-12"
)
# Both torch 1.9's spawn and the launcher that Nano derives from it.
NANO = Environment(
    "bigdl-nano-2.0.0",
    python="3.8.20",
    pins=(
        "torch==1.9.0",
        "bigdl-nano==2.0.0",
        "pytorch-lightning==1.4.2",
        "torchvision==0.10.0",
        "torchmetrics==0.5.1",
        "setuptools==59.5.0",
    ),
    date="2022-03-09",
    without=("intel-openmp",),
)


def train(options, memory_limit_mib=None):
    # Importing IPEX 2.8 would otherwise start a pool of compile workers in every rank.
    env = {"TORCHINDUCTOR_COMPILE_THREADS": "1"}
    return Job(f"train.py {options}", portable=True, env=env, memory_limit_mib=memory_limit_mib)


KILLED = r"ProcessExitedException: process 0 terminated with signal SIGKILL"
# spawn sends the other ranks SIGTERM at once. Since 2.3.0 it sends SIGKILL 30 s later.
AT_ONCE = Fails(within=10, status=1, error=KILLED)
AFTER_GRACE = Fails(within=30 + 10, status=1, error=KILLED)
WAITS_FOR_PEER = Hang(stack=r"^join \(.*torch/multiprocessing/spawn\.py")
RETIRED = NoContract("IPEX 2.8 is its last release, and works with torch 2.8 alone.")
SHORT_RUN = Completes(within=30, proof=r"^trained 8 epochs, and the loss fell")

case = Case(
    claim="DDP training with IPEX completes 150 epochs with flat memory.",
    source=REPORT,
    package="intel-extension-for-pytorch",
    kind=Kind.LEAK,
    for_new_releases=RETIRED,
    realism=Realism.REAL,
    caveat="The report's cause is not reproduced: its IPEX 1.8 and 1.9 are not to be had. A leak is our inference.",
    job=train("--ipex --epochs 150"),
    expect=Completes(within=120, proof=r"^trained 150 epochs, and the loss fell", memory_growth_mib=64),
    arms={
        "leak": Arm(
            IPEX,
            job=train("--ipex --epochs 150 --leak-mib 1"),
            realism=Realism.INJECTED,
            shows=MemoryGrowth(output=r"^trained 150 epochs", status=0),
        ),
        "fixed": Arm(IPEX, cures="leak"),
        "control": Arm(IPEX, job=train("--epochs 150")),
    },
)

ipex_spawn_kill = Case(
    claim="When rank 0 is killed, spawn ends the job and names the signal, even if a peer ignores SIGTERM.",
    source=REPORT,
    fix="https://github.com/pytorch/pytorch/pull/115219",
    package="torch",
    kind=Kind.TEARDOWN_HANG,
    realism=Realism.INJECTED,
    caveat="The job sends the SIGKILL itself. Nano runs without IPEX.",
    job=train("--kill --peers-ignore-sigterm"),
    expect=AFTER_GRACE,
    arms={
        "broken": Arm(NANO, shows=WAITS_FOR_PEER),
        "fixed": Arm(TORCH, cures="broken"),
        "four_ranks": Arm(IPEX, job=train("--ipex --ranks 4 --kill"), expect=AT_ONCE, cures="broken"),
        "nano": Arm(NANO, job=Job("train_nano.py"), expect=AT_ONCE, cures="broken"),
        "control": Arm(TORCH, job=train("--peers-ignore-sigterm"), expect=SHORT_RUN),
    },
)

ipex_oom_kill = Case(
    claim="When the kernel kills a leaking rank for lack of memory, the job ends with the report's error.",
    source=REPORT,
    package="intel-extension-for-pytorch",
    kind=Kind.TEARDOWN_HANG,
    for_new_releases=RETIRED,
    realism=Realism.INJECTED,
    caveat="The OOM kill is real and the leak is injected. That the reporter met an OOM kill is our inference.",
    job=train("--ipex --epochs 150 --leak-mib 32", memory_limit_mib=2048),
    expect=AT_ONCE,
    arms={
        "broken": Arm(
            NANO,
            job=train("--epochs 150 --leak-mib 32 --peers-ignore-sigterm", memory_limit_mib=2048),
            expect=AFTER_GRACE,
            shows=WAITS_FOR_PEER,
        ),
        "fixed": Arm(IPEX, cures="broken"),
        "control": Arm(IPEX, job=train("--ipex", memory_limit_mib=2048), expect=SHORT_RUN),
    },
)
