"""A worker has an executor of its own. At the exit, it waits for that one's workers, which nobody has told to go."""

from failstop.model import Arm, Case, Completes, Hang, Job, Kind, Realism
from failstop.stock import pin_releases


def loky(version):
    """Before Python 3.9, loky has another exit hook, which runs in time."""
    return pin_releases(f"loky=={version}", python="3.10.13", date="2022-09-16")


case = Case(
    claim="A job with nested executors exits.",
    source="https://github.com/joblib/loky/issues/363",
    package="loky",
    kind=Kind.TEARDOWN_HANG,
    realism=Realism.REAL,
    job=Job("nest.py --nested"),
    expect=Completes(within=10, proof="^sum 14$"),
    arms={
        "reported": Arm(loky("3.1.0"), shows=Hang(output="^sum 14$", stack=r"^_python_exit ")),
        "fixed": Arm(loky("3.3.0"), cures="reported"),
        "control": Arm(loky("3.3.0"), job=Job("nest.py")),
    },
)
