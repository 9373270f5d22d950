"""A task raises a BaseException. The worker catches only Exception, so the task stays in the state `executing`."""

from failstop.model import Arm, Case, Completes, Fails, Hang, Job, Kind, Realism
from failstop.stock import pin_releases


def build_environment(version):
    return pin_releases(f"distributed=={version}", python="3.10.13", date="2022-12-03")


case = Case(
    claim="When a Dask task raises a BaseException, its future raises that exception.",
    source="https://github.com/dask/distributed/issues/5958",
    fix="https://github.com/dask/distributed/pull/5997",
    package="distributed",
    kind=Kind.LOST_ERROR,
    realism=Realism.INJECTED,
    job=Job("submit.py", inject="raise:type=BaseException,call=sum_squares"),
    expect=Fails(within=5, status=1, error="^BaseException: fault injected"),
    arms={
        "reported": Arm(
            build_environment("2022.11.1"),
            shows=Hang(output="^BaseException: fault injected", stack=r"^result \(.*distributed/client\.py"),
        ),
        "fixed": Arm(build_environment("2022.12.0"), cures="reported"),
        "control": Arm(
            build_environment("2022.12.0"), job=Job("submit.py"), expect=Completes(within=10, proof="^sum 14$")
        ),
    },
)
