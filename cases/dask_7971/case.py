"""The scheduler is killed. The worker asks its nanny to close gracefully, so `dask worker` exits with status 0."""

from failstop.model import Arm, Case, Completes, Fails, FalseSuccess, Job, Kind, Realism
from failstop.stock import current

DISTRIBUTED = current("distributed==2027.1.0")
KILL = "kill:process=dask scheduler,line=^sum 14$"
REASON = "Reason: worker-handle-scheduler-connection-broken"

case = Case(
    claim="When its scheduler is killed, `dask worker` exits with a failing status.",
    source="https://github.com/dask/distributed/issues/7971",
    package="distributed",
    kind=Kind.FALSE_SUCCESS,
    for_new_releases="unfixed",
    realism=Realism.INJECTED,
    caveat="A maintainer questions whether status 0 is wrong. The cure is a preload script for the nanny.",
    job=Job("cluster.py", inject=KILL),
    expect=Fails(within=10, status=1, error=REASON),
    arms={
        "unfixed": Arm(
            DISTRIBUTED, shows=FalseSuccess(status=0, output=f"Closing Nanny gracefully .*{REASON}"), unfixed=True
        ),
        "fixed": Arm(DISTRIBUTED, job=Job("cluster.py --check-close-reason", inject=KILL), cures="unfixed"),
        "control": Arm(
            DISTRIBUTED,
            job=Job("cluster.py --check-close-reason --shutdown"),
            expect=Completes(within=10, proof="^sum 14$"),
        ),
    },
)
