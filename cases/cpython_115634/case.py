"""A worker retires after its quota of tasks. The pool counts it as idle, and starts no other."""

from failstop.model import Arm, Case, Completes, Hang, Job, Kind, Realism
from failstop.stock import cpython

PYTHON = cpython("3.11.7")

case = Case(
    claim="A pool replaces a worker that has retired while tasks are waiting.",
    source="https://github.com/python/cpython/issues/115634",
    package="python",
    kind=Kind.UNNOTICED_DEATH,
    realism=Realism.REAL,
    job=Job("retire.py 2"),
    expect=Completes(within=10, proof="^sum 15$"),
    arms={
        "reported": Arm(PYTHON, shows=Hang(stack=r"^Future\.result ")),
        "fixed": Arm(cpython("3.13.16"), cures="reported"),
        "control": Arm(cpython("3.13.16"), job=Job("retire.py 100")),
    },
)
