"""A worker crashes while large tasks are queued. The thread that writes them blocks, and the exit waits for it."""

from failstop.model import Arm, Case, Completes, Fails, Hang, Job, Kind, Realism
from failstop.stock import cpython

case = Case(
    claim="When a worker crashes with large tasks still queued, the pool raises and shuts down.",
    source="https://github.com/python/cpython/issues/94777",
    fix="https://github.com/python/cpython/pull/94784",
    package="python",
    kind=Kind.TEARDOWN_HANG,
    realism=Realism.INJECTED,
    job=Job("crunch.py", inject="segv:call=crunch"),
    expect=Fails(within=5, status=1, error="BrokenProcessPool: "),
    arms={
        "reported": Arm(cpython("3.11.2"), shows=Hang(stack=r"^ProcessPoolExecutor\.shutdown ")),
        "fixed": Arm(cpython("3.11.7"), cures="reported"),
        "control": Arm(cpython("3.11.7"), job=Job("crunch.py"), expect=Completes(within=5, proof="^crunched 8 MiB$")),
    },
)
