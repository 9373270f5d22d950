"""A task's exception cannot be unpickled. That terminates the pool's result thread, so the result never arrives."""

from failstop.model import Arm, Case, Completes, Fails, Hang, Job, Kind, Realism
from failstop.stock import PYTHON

case = Case(
    claim="When a task raises an exception whose constructor takes two arguments, multiprocessing.Pool raises.",
    source="https://github.com/python/cpython/issues/79492",
    package="python",
    kind=Kind.LOST_ERROR,
    for_new_releases="unfixed",
    realism=Realism.REAL,
    caveat="Still open. The cure is ProcessPoolExecutor, which reports the unpickling error, not the task's.",
    job=Job("parse.py pool x"),
    expect=Fails(within=5, status=1, error=r"^TypeError: RowError\.__init__\(\) missing 1 required"),
    arms={
        "unfixed": Arm(PYTHON, shows=Hang(output=r"^Exception in thread .*\(_handle_results\)"), unfixed=True),
        "fixed": Arm(PYTHON, job=Job("parse.py executor x"), cures="unfixed"),
        "control": Arm(PYTHON, job=Job("parse.py pool 3"), expect=Completes(within=5, proof="^sum 6$")),
    },
)
