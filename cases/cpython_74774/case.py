"""The fork server reports 255 for any child that is killed, so an OOM kill looks like any other failure."""

from failstop.model import Arm, Case, Completes, Fails, Job, Kind, Realism, WrongError
from failstop.stock import cpython

case = Case(
    claim="The exit code of a fork server's child tells which signal killed it.",
    source="https://github.com/python/cpython/issues/74774",
    fix="https://github.com/python/cpython/pull/1989",
    package="python",
    kind=Kind.MASKED_CAUSE,
    realism=Realism.INJECTED,
    job=Job("launch.py", inject="kill:call=train"),
    expect=Fails(within=5, status=1, error="exit code -9$"),
    arms={
        "reported": Arm(cpython("3.6.15"), shows=WrongError(output="exit code 255$")),
        "fixed": Arm(cpython("3.8.20"), cures="reported"),
        "control": Arm(cpython("3.8.20"), job=Job("launch.py"), expect=Completes(within=5, proof="^sum 45$")),
    },
)
