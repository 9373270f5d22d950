"""A process attaches to another's shared memory and exits. Its resource tracker then removes the segment."""

from failstop.model import Arm, Case, Completes, Job, Kind, Realism, WrongStatus
from failstop.stock import cpython

case = Case(
    claim="Shared memory outlives a reader that did not create it.",
    source="https://github.com/python/cpython/issues/82300",
    fix="https://github.com/python/cpython/pull/110778",
    package="python",
    kind=Kind.SHARED_MEMORY,
    realism=Realism.REAL,
    caveat="The cure needs Python 3.13, and the reader has to ask for it with track=False.",
    job=Job("share.py 2"),
    expect=Completes(within=10, proof=r"^the readers saw \[7, 7\]$"),
    arms={
        "reported": Arm(cpython("3.11.7"), shows=WrongStatus(status=1, output="FileNotFoundError: .*/psm_")),
        "fixed": Arm(cpython("3.13.16"), cures="reported"),
        "control": Arm(
            cpython("3.13.16"), job=Job("share.py 1"), expect=Completes(within=10, proof=r"^the readers saw \[7\]$")
        ),
    },
)
