"""A process forks while another thread is logging. The child inherits a lock that nobody will release."""

from failstop.model import Arm, Case, Completes, Hang, Job, Kind, Realism
from failstop.stock import cpython

case = Case(
    claim="A child can log, even if it was forked while another thread held a handler's lock.",
    source="https://github.com/python/cpython/issues/50970",
    fix="https://github.com/python/cpython/pull/12704",
    package="python",
    kind=Kind.FORK,
    realism=Realism.REAL,
    caveat="The job forces the timing.",
    job=Job("log.py --overlap"),
    expect=Completes(within=5, proof="^the child left with status 0$"),
    arms={
        "reported": Arm(cpython("3.6.15"), shows=Hang(stack=r"^acquire \(.*logging/")),
        "fixed": Arm(cpython("3.8.20"), cures="reported"),
        "control": Arm(cpython("3.8.20"), job=Job("log.py")),
    },
)
