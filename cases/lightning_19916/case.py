"""Lightning turns SIGTERM into a SystemExit with no code, so a job that was preempted looks finished."""

from failstop.model import Arm, Case, Completes, Fails, FalseSuccess, Job, Kind, Realism
from failstop.stock import LIGHTNING

TERMINATE = "SIGTERM:step=3"

case = Case(
    claim="A fit that is ended by SIGTERM does not exit with status 0.",
    source="https://github.com/Lightning-AI/pytorch-lightning/issues/19916",
    fix="https://github.com/Lightning-AI/pytorch-lightning/pull/21623",
    package="pytorch-lightning",
    kind=Kind.FALSE_SUCCESS,
    for_new_releases="unfixed",
    realism=Realism.INJECTED,
    caveat="The fix is merged, and not in the pinned release. The cure here is in user code.",
    job=Job("fit.py", inject=TERMINATE),
    expect=Fails(within=10, status=143, error="Received SIGTERM"),
    arms={
        "unfixed": Arm(LIGHTNING, shows=FalseSuccess(status=0, output="Received SIGTERM"), unfixed=True),
        "fixed": Arm(LIGHTNING, job=Job("fit.py --set-status", inject=TERMINATE), cures="unfixed"),
        "control": Arm(LIGHTNING, job=Job("fit.py"), expect=Completes(within=10, proof="^fitted for 8 steps$")),
    },
)
