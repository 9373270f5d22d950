"""OnExceptionCheckpoint saves before the exception is raised again, and the save ends in a barrier for all ranks."""

from failstop.model import Arm, Case, Completes, Fails, Hang, Job, Kind, Realism
from failstop.stock import LIGHTNING

RAISE = "raise:rank=1,step=3"

case = Case(
    claim="When one rank raises, a job that saves on exceptions fails with that error.",
    source="https://github.com/Lightning-AI/pytorch-lightning/issues/20187",
    package="pytorch-lightning",
    kind=Kind.OUT_OF_STEP,
    for_new_releases="unfixed",
    realism=Realism.INJECTED,
    caveat="The report has NCCL. The cure is a callback that saves the weights with no collective.",
    job=Job("fit.py", ranks=2, inject=RAISE),
    expect=Fails(within=10, status=1, error="RuntimeError: fault injected"),
    arms={
        "unfixed": Arm(LIGHTNING, shows=Hang(stack=r"\bon_exception \(.*on_exception_checkpoint\.py"), unfixed=True),
        "fixed": Arm(LIGHTNING, job=Job("fit.py --save-locally", ranks=2, inject=RAISE), cures="unfixed"),
        "control": Arm(
            LIGHTNING, job=Job("fit.py", ranks=2), expect=Completes(within=10, proof="^rank 1 fitted for 4 steps$")
        ),
    },
)
