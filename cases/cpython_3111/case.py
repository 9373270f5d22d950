"""A forked worker exits with status 0 without waiting for its threads, so a checkpoint is never written."""

from failstop.model import Arm, Case, Completes, FalseSuccess, Job, Kind, Realism
from failstop.stock import cpython

case = Case(
    claim="A worker process waits for its threads before it exits.",
    source="https://github.com/python/cpython/pull/3111",
    fix="https://github.com/python/cpython/pull/3111",
    package="python",
    kind=Kind.FALSE_SUCCESS,
    realism=Realism.REAL,
    job=Job("save.py --in-background"),
    expect=Completes(within=5, proof="^status 0, 1 checkpoint"),
    arms={
        "reported": Arm(cpython("3.6.15"), shows=FalseSuccess(output="^status 0, 0 checkpoint")),
        "fixed": Arm(cpython("3.8.20"), cures="reported"),
        "control": Arm(cpython("3.8.20"), job=Job("save.py")),
    },
)
