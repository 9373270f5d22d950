"""A task that cannot be pickled dies in the queue's thread, and its future is never told."""

from failstop.model import Arm, Case, Completes, Fails, Hang, Job, Kind, Realism
from failstop.stock import cpython

case = Case(
    claim="When a task cannot be pickled, its future raises.",
    source="https://github.com/python/cpython/issues/75880",
    fix="https://github.com/python/cpython/pull/3895",
    package="python",
    kind=Kind.LOST_ERROR,
    realism=Realism.REAL,
    job=Job("submit.py --with-lock"),
    expect=Fails(within=5, status=1, error=r"TypeError: can(no|')t pickle '?_thread\.lock"),
    arms={
        "reported": Arm(cpython("3.6.15"), shows=Hang(output="can't pickle _thread.lock", stack=r"^result \(")),
        "fixed": Arm(cpython("3.8.20"), cures="reported"),
        "control": Arm(
            cpython("3.8.20"), job=Job("submit.py"), expect=Completes(within=5, proof="^the batch has 2 items$")
        ),
    },
)
