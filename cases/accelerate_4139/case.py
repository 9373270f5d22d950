"""A rank raises, leaves its group and tidies up slowly. Its peer exits first, and torchrun blames the peer."""

from failstop.model import Arm, Case, Completes, Fails, Job, Kind, Realism, WrongError
from failstop.stock import TORCH, TORCHRUN

RAISE = "raise:rank=1,call=train"

case = Case(
    claim="When a rank raises, torchrun's output has that rank's error.",
    source="https://github.com/huggingface/accelerate/pull/4139",
    package="torch",
    kind=Kind.MASKED_CAUSE,
    for_new_releases="unfixed",
    realism=Realism.INJECTED,
    caveat="The reproduction is ours. The cure is in the job: it prints the error. torchrun still blames the peer.",
    job=Job("tidy.py", via=TORCHRUN, inject=RAISE),
    expect=Fails(within=10, status=1, error="RuntimeError: fault injected", blame=False),
    arms={
        "unfixed": Arm(TORCH, shows=WrongError(status=1, output="Connection (closed|reset) by peer"), unfixed=True),
        "fixed": Arm(TORCH, job=Job("tidy.py --report-first", via=TORCHRUN, inject=RAISE), cures="unfixed"),
        "control": Arm(TORCH, job=Job("tidy.py", via=TORCHRUN), expect=Completes(within=10, proof="^sum 2$")),
    },
)
