"""A task is cancelled before the pool's thread has looked at it. That thread then sleeps through the shutdown."""

from failstop.model import Arm, Case, Completes, Hang, Job, Kind, Realism
from failstop.stock import cpython

case = Case(
    claim="A pool shuts down after its last task was cancelled.",
    source="https://github.com/python/cpython/issues/94440",
    package="python",
    kind=Kind.TEARDOWN_HANG,
    realism=Realism.REAL,
    caveat="The race is left to chance, so the arms are repeated.",
    job=Job("cancel.py --cancel"),
    expect=Completes(within=5, proof="^shut down 5 pools$"),
    arms={
        "reported": Arm(cpython("3.11.2"), rate=0.7, shows=Hang(stack=r"^ProcessPoolExecutor\.shutdown ")),
        "fixed": Arm(cpython("3.11.7"), cures="reported"),
        "control": Arm(cpython("3.11.7"), job=Job("cancel.py")),
    },
)
