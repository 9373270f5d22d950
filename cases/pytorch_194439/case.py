"""spawn takes any KeyboardInterrupt in a rank for the death of the parent, and lets that rank exit with status 0."""

from failstop.model import Arm, Case, Completes, Fails, Finding, Job, Kind, Realism, Symptom
from failstop.stock import TORCH, TORCH_2_13

INTERRUPT = "SIGINT:call=take_step,nth=3"

case = Case(
    claim="When a spawned rank is interrupted, the job fails.",
    source="https://github.com/pytorch/pytorch/pull/194439",
    package="torch",
    kind=Kind.FALSE_SUCCESS,
    realism=Realism.INJECTED,
    job=Job("train.py", inject=INTERRUPT),
    expect=Fails(within=10, error="KeyboardInterrupt|signal SIGINT|exit code 130"),
    arms={
        "reported": Arm(
            TORCH_2_13, shows=Symptom((Finding.FALSE_SUCCESS, Finding.WRONG_ERROR), output="^spawn returned$")
        ),
        "fixed": Arm(TORCH, cures="reported"),
        "control": Arm(TORCH, job=Job("train.py"), expect=Completes(within=10, proof="^took 10 steps$")),
    },
)
