"""The launcher catches torchrun's error to print it nicely, and then exits with status 0."""

from failstop.model import Arm, Case, Completes, Fails, FalseSuccess, Job, Kind, Realism
from failstop.stock import pin_releases


def accelerate(version):
    return pin_releases(
        f"accelerate=={version}", "torch==2.13.0", "setuptools==80.9.0", python="3.11.7", date="2027-01-01"
    )


# --multi_gpu only chooses its launcher of several processes. The job needs no GPU.
LAUNCH = "{python} -m accelerate.commands.launch --multi_gpu --num_processes=2 --gpu_ids=0,1 --main_process_port={port}"

case = Case(
    claim="When a rank raises, `accelerate launch` fails.",
    source="https://github.com/huggingface/accelerate/issues/996",
    package="accelerate",
    kind=Kind.FALSE_SUCCESS,
    realism=Realism.INJECTED,
    job=Job("train.py", via=LAUNCH, inject="raise:rank=1,call=train"),
    expect=Fails(within=5 + 5, status=1, error="RuntimeError: fault injected"),  # it polls every 5 s
    arms={
        "reported": Arm(accelerate("0.16.0"), shows=FalseSuccess(status=0, output="fault injected")),
        "fixed": Arm(accelerate("0.17.0"), cures="reported"),
        "control": Arm(
            accelerate("0.17.0"), job=Job("train.py", via=LAUNCH), expect=Completes(within=10, proof="^rank 1: 45$")
        ),
    },
)
