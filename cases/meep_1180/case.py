"""A rank raises. On its way out, mpi4py finalizes MPI, which waits for the ranks that wait for it."""

from failstop.model import Arm, Case, Completes, Fails, Hang, Job, Kind, Realism
from failstop.stock import pin_releases

MPIEXEC = "mpiexec -launcher fork -hosts 127.0.0.1 -n 2 {python}"
RAISE = "raise:rank=1,call=step,nth=3"
MPI = pin_releases("mpi4py==4.1.2", "mpich==4.3.2", python="3.11.7", date="2027-01-01")

case = Case(
    claim="When one MPI rank raises, the job ends with its error.",
    source="https://github.com/NanoComp/meep/issues/1180",
    package="mpi4py",
    kind=Kind.TEARDOWN_HANG,
    realism=Realism.INJECTED,
    caveat="The cure is `python -m mpi4py`. MPICH is 4.3, since an abort of 5.0 leaves a file in /dev/shm.",
    job=Job("solve.py", via=f"{MPIEXEC} -m mpi4py", inject=RAISE),
    expect=Fails(within=5, error="RuntimeError: fault injected"),
    arms={
        "reported": Arm(
            MPI,
            job=Job("solve.py", via=MPIEXEC, inject=RAISE),
            shows=Hang(output="fault injected", stack=r"^step "),
        ),
        "fixed": Arm(MPI, cures="reported"),
        "control": Arm(
            MPI,
            job=Job("solve.py", via=f"{MPIEXEC} -m mpi4py"),
            expect=Completes(within=5, proof="^total 20$"),
        ),
    },
)
