"""Each worker holds both ends of its task queue, so it never sees the end of it when the parent is killed."""

from failstop.model import Arm, Case, Completes, Fails, Job, Kind, Orphans, Realism
from failstop.stock import PYTHON

KILL = "kill:launcher,call=work,nth=2"

case = Case(
    claim="When a pool's owner is killed, its workers exit.",
    source="https://github.com/python/cpython/issues/111873",
    package="python",
    kind=Kind.ORPHANS,
    for_new_releases="unfixed",
    realism=Realism.INJECTED,
    caveat="Still open. The cure is a thread in each worker that watches the parent.",
    job=Job("pool.py", inject=KILL),
    expect=Fails(within=5, status=-9, error="SIGKILL", cause_signal=9),
    arms={
        "unfixed": Arm(PYTHON, shows=Orphans(stack=r"^_process_worker "), unfixed=True),
        "fixed": Arm(PYTHON, job=Job("pool.py --follow-parent", inject=KILL), cures="unfixed"),
        "control": Arm(PYTHON, job=Job("pool.py --follow-parent"), expect=Completes(within=5, proof="^sum 14$")),
    },
)
