"""After Ctrl-C, Python exits with status 1. A shell takes the signal for handled, and starts the next job."""

from failstop.model import Arm, Case, Completes, Fails, Job, Kind, Realism, WrongStatus
from failstop.stock import cpython

case = Case(
    claim="A job that does not handle SIGINT dies of it, so that its caller stops too.",
    source="https://github.com/python/cpython/pull/11862",
    fix="https://github.com/python/cpython/pull/11862",
    package="python",
    kind=Kind.SIGNALS,
    realism=Realism.INJECTED,
    job=Job("loop.py", inject="SIGINT:call=step,nth=3"),
    expect=Fails(within=5, status=-2, error="^KeyboardInterrupt"),
    arms={
        "reported": Arm(cpython("3.6.15"), shows=WrongStatus(status=1, output="^KeyboardInterrupt")),
        "fixed": Arm(cpython("3.8.20"), cures="reported"),
        "control": Arm(cpython("3.8.20"), job=Job("loop.py"), expect=Completes(within=5, proof="^loss 0.1$")),
    },
)
