"""A worker of a pool is killed, and the pool waits for its result. Put your own report here."""

from failstop.model import Arm, Case, Completes, Fails, Hang, Job, Kind, Realism
from failstop.stock import PYTHON

# For packages, replace PYTHON by failstop.stock.current("name==1.0"), and then run `failstop lock`.
case = Case(
    claim="When a worker is killed, its pool raises.",
    source="https://github.com/python/cpython/issues/96061",
    package="python",
    kind=Kind.UNNOTICED_DEATH,
    realism=Realism.INJECTED,
    job=Job("job.py executor", inject="kill:call=work"),
    expect=Fails(within=5, status=1, error="BrokenProcessPool: "),  # the runtime's documented delays, and 5 s
    arms={
        "reported": Arm(PYTHON, job=Job("job.py pool", inject="kill:call=work"), shows=Hang(stack=r"^Pool\.map ")),
        "fixed": Arm(PYTHON, cures="reported"),
        "control": Arm(PYTHON, job=Job("job.py pool"), expect=Completes(within=5, proof="^sum 14$")),
    },
)
