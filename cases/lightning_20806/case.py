"""Rank 0 gets SIGTERM during a step. It stops and saves after that step, while its peer has begun the next.

Pull request 20825, in 2.5.2, added a broadcast to the signal handler. That broadcast deadlocks with the
all-reduce of the step that the signal interrupts.
"""

from failstop.model import Arm, Case, Completes, Graceful, Hang, Job, Kind, Realism
from failstop.stock import LIGHTNING, pin_releases

LIGHTNING_2_5_1 = pin_releases("pytorch-lightning==2.5.1", "torch==2.13.0", python="3.11.7", date="2027-01-01")
TERMINATE = "SIGTERM:rank=0,step=3"

case = Case(
    claim="When rank 0 gets SIGTERM, all ranks save a checkpoint and stop.",
    source="https://github.com/Lightning-AI/pytorch-lightning/issues/20806",
    package="pytorch-lightning",
    kind=Kind.SIGNALS,
    for_new_releases="unfixed",
    realism=Realism.INJECTED,
    caveat="Only rank 0 gets the signal. The hang in 2.6.6's handler is our finding. The cure is in the job.",
    job=Job("fit.py", ranks=2, inject=TERMINATE),
    expect=Graceful(within=10, proof=(r"^rank 0 saved at step \d$", r"^rank 1 saved at step \d$")),
    arms={
        "reported": Arm(LIGHTNING_2_5_1, shows=Hang(output="Received SIGTERM", stack=r"\bon_exception \(")),
        "unfixed": Arm(
            LIGHTNING, shows=Hang(output="Received SIGTERM", stack=r"\b_sigterm_notifier_fn "), unfixed=True
        ),
        "fixed": Arm(LIGHTNING, job=Job("fit.py --stop-together", ranks=2, inject=TERMINATE), cures="unfixed"),
        "control": Arm(
            LIGHTNING, job=Job("fit.py", ranks=2), expect=Completes(within=10, proof="^rank 1 fitted for 8 steps$")
        ),
    },
)
