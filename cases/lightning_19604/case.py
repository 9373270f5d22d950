"""At the end of an epoch, rank 0's progress bar reduces the logged values, while rank 1 is in the module's hook.

Lightning's issue 21264 describes that collective of the progress bar.
"""

from failstop.model import Arm, Case, Completes, Hang, Job, Kind, Realism
from failstop.stock import LIGHTNING

case = Case(
    claim="A module can compute a metric in on_train_epoch_end while it logs with sync_dist.",
    source="https://github.com/Lightning-AI/pytorch-lightning/issues/19604",
    package="pytorch-lightning",
    kind=Kind.OUT_OF_STEP,
    for_new_releases="unfixed",
    realism=Realism.REAL,
    caveat="That the reporter's hang came from the progress bar is our inference. The cure is to disable the bar.",
    job=Job("fit.py", ranks=2),
    expect=Completes(within=10, proof="^epoch 1 had 8 samples$"),
    arms={
        "unfixed": Arm(LIGHTNING, shows=Hang(stack=r"\bget_metrics \(.*progress_bar\.py"), unfixed=True),
        "fixed": Arm(LIGHTNING, job=Job("fit.py --no-progress-bar", ranks=2), cures="unfixed"),
        "control": Arm(LIGHTNING, job=Job("fit.py --local-loss", ranks=2)),
    },
)
